"""Backups of a whole daemon: saving every sandbox, sending the state, and restoring it."""
