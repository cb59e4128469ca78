"""Use cases. Each service owns its transactions."""
