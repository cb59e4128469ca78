"""Process wiring: the object graph, the background worker, fork handling and hooks."""
