"""The routes of sandboxd's own HTTP API."""
