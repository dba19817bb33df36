"""Each limit of docs/limits.md, just below and far above."""

MIB = 1 << 20
