"""Model access: embedders, the cross-encoder, token counters and the LLM client."""
