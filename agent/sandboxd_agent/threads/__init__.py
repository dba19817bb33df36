"""A thread's stored state: its events, its sources, and forks of it."""
