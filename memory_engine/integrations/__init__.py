"""Memory for agent frameworks and MCP clients. Each module needs the extra of its own name."""
