"""Types shared by every layer: messages, results, settings, policies and errors."""
