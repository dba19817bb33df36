"""Checkpoints of a sandbox's files, and what is built on them: fork, export and import.

keeper.py      `Checkpoints`, which takes, restores, forks and deletes them. Start here.
entries.py     what a checkpoint knows of one path
history.py     the checkpoints' rows in the database
reading.py     reads the changed files from a guest
extras.py      reads the Python variables, and the list of the image's deleted files
restoring.py   decides what must be written to bring a sandbox to a checkpoint
writing.py     has a guest write and remove files
budget.py      deletes automatic checkpoints when a sandbox's history is too large
projects.py    keeps the one saved copy of each project's files
archive.py     exports and imports a sandbox as a tar archive
"""
