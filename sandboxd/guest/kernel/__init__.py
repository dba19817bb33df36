"""The Python interpreter of a sandbox. The guest runs it as the user, in a process of its own.

`main` serves the guest's requests, and `shell` runs a cell. `variables` saves and loads the
variables, with the help of `pickling` and `arrays`.

Unlike the guest it needs IPython, and cloudpickle to keep variables through deep sleep.
"""
