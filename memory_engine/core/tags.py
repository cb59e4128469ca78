"""Session tags that change how a session is recalled."""

# The messages are independent of each other, so each is recalled without its neighbours.
NOTES_TAG = "mcp-notes"
