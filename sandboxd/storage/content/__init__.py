"""The one store for the content of checkpoints, sources and outputs.

A blob is named by its SHA-256. It is cut into pieces where its own bytes say so, which makes an
edit change only the pieces near it. Each piece is compressed, and stored once in a pack file.
"""
