"""Measures how busy the sandbox is, and holds it to its disk limit.

`activity` tells work from idling. `quota` measures the files and decides what may be written;
`allocation` and `sealing` make the kernel enforce two of its decisions. The guest's `monitor` runs
the periodic checks. The limits on memory, CPU and processes are the container's own.
"""
