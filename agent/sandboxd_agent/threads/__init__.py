"""A thread's stored state: its events, its sources, and forks of it. Start with thread.py.

- thread.py holds a thread in memory, and stores each change to it.
- registry.py finds threads by their ids, and loads each one once.
- history.py adds a thread's events up to the conversation that the model is sent.
- reading.py gives the events to clients, and search.py finds threads by what was said in them.
- sources.py stores the files that people give a thread, and copies them into its sandbox.
- forking.py finds and copies what a fork takes from its thread.
- token_counts.py estimates the size of a text, and characters.py deals with troublesome characters.
"""
