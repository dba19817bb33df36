"""Sandboxes as the daemon sees them: their life, the link to their guest, and checkpoints."""
