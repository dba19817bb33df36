"""The agent's own database, which lies beside the daemon's.

- tables.py says what each table holds, and migrations/ brings an older database up to date.
- rows.py turns rows into records.
- contents.py tells the daemon's content store which sources and outputs the agent still needs.
"""
