"""Thin wrappers around Linux, which import nothing else of the guest.

`processes` reads /proc, `families` finds and signals all that one command started, and `cgroup`
reads the container's counters. `privileges` gives up root, and `loop` is the event loop.
"""
