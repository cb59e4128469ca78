"""The memory proxy: an application gets memory by changing its base URL."""
