"""The implementations of `MessageFormat`, one module for each provider API."""
