"""Prompt construction within a token budget. No module in this package performs I/O."""
