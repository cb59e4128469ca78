"""The user profile: detection, linking and ranking of durable statements. Nothing here does I/O."""
