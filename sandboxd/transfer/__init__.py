"""Moves bytes for the daemon, the client and the guest alike: files, tar streams and sockets.

`disk` reads and writes single files. `archive` packs and unpacks directories, and `tar` has the
pieces for writing any other tar stream. `relay` joins two sockets.

This package is copied into sandboxes, so it uses only the standard library of Python 3.10.
"""
