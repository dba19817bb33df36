"""The resident process of a sandbox. Standard library only, on Python 3.10 or later.

Every import here is paid for by each new sandbox, in start-up time and in memory.
"""
