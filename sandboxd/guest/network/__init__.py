"""Passes the sandbox's outgoing connections to the daemon, which decides on them.

`tunnels` listens on the proxy's port and carries the bytes. For clients that ignore the proxy
variables, `dns` gives each name a made-up address and `redirect` catches connections to it.
`sockets` finds the process behind a connection, and `trust` installs the operator's CA bundle.
"""
