"""Reads files for a checkpoint, and writes them back from one. The daemon stores them.

To take one, `stillness` stops everything that writes, `scanning` finds what has changed and
`saving` sends it. To restore one, `applying` takes the daemon's steps. `sparse` is the format of a
file with holes.
"""
