"""The guest's end of its link to the daemon, which is the sandbox's only way out.

`link` dials the daemon's socket and dispatches the calls that come back. `connection` reads and
writes the frames of one call, and has the exceptions with which a call can end.
"""
