"""What the daemon keeps on disk: its database, and the content store for files' bytes.

database.py   opens a SQLite database, migrates it, and runs its transactions
tables.py     the tables of the daemon's database, and what each holds
urgent.py     keeps urgent writes while the disk is too full for the database
migrations/   Alembic's steps from each older schema to today's
content/      the content store
"""
