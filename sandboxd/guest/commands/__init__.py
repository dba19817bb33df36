"""Starts commands, terminals and Python cells, and keeps their output."""
