"""The agent's routes. They are served on the daemon's port, behind its guard.

- table.py says which route serves which use case of services/.
- with_headers.py has the few routes that read or set HTTP headers.
- console.py serves the console's files.
"""
