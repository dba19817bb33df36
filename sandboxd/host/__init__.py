"""Prepares the host for the daemon: a Docker engine, and the image that sandboxes start from."""
