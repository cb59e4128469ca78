"""Background jobs that derive data from stored messages and documents."""
