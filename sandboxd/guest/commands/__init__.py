"""Starts commands, terminals and Python cells, and keeps their output.

Start at `supervisor`, the table of all commands. `command` is one of them, with its `output` and
its `timer`. `spawn` starts its process, after `login` where the user's profile is wanted.
`interpreter` runs Python cells as commands. `retention` forgets old commands, and `journal`
remembers their ids through a restart.
"""
