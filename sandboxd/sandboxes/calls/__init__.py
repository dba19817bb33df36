"""What the daemon asks a guest to do: commands, Python cells, files, terminals and ports."""
