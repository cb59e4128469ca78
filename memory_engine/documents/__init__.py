"""File readers, which convert documents to outlines and JSON to records, and directory synchronization."""
