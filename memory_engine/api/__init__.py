"""The public objects. Each one holds its scope and delegates to a service."""
