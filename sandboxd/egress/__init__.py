"""The one way out of a sandbox: which hosts it may reach, and the proxy that enforces this.

Each part imports only those below it:

proxy/      Reads a sandbox's connections, dials the allowed ones, and relays their bytes.
approvals/  What people have decided or are being asked: policies, grants and questions.
audit.py    The log of every decision.
rules/      Pure functions that parse hosts and policies, and decide on a connection.
"""
