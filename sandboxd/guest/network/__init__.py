"""Passes the sandbox's outgoing connections to the daemon, which decides on them."""
