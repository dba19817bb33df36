"""The agent loop: threads, runs and sources. It reaches sandboxes through the public client."""
