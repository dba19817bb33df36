"""The agent's own database, beside the daemon's."""
