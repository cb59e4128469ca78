"""Text processing: search terms, sentence splitting, token estimates and date parsing."""
