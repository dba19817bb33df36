"""Backups of a whole daemon: saving every sandbox, sending the state, and restoring it.

saving.py      in the daemon: saves each sandbox and project to the state directory
sending.py     in the daemon: sends the state directory as a tar stream
directory.py   in `sandboxd backup`: writes that stream to the backup's directory
restoring.py   in `sandboxd restore`: makes a new state directory from a backup
"""
