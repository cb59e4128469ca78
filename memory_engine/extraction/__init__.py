"""Facts and summaries extracted from messages, and the value recognizers that they use."""
