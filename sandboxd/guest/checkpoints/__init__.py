"""Reads files for a checkpoint, and writes them back from one."""
