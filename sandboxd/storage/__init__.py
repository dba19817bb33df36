"""What the daemon keeps on disk: its database, and the content store for files' bytes."""
