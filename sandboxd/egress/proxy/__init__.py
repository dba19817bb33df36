"""The wire code that reads a sandbox's connections, and carries those that are allowed."""
