"""Moves bytes for the daemon, the client and the guest alike: files, tar streams and sockets.

This package is copied into sandboxes, so it uses only the standard library of Python 3.10.
"""
