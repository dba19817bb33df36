"""Checkpoints of the working files, and what is built on them: fork, export and import."""
