"""The one store for the content of checkpoints, sources and outputs.

A blob is a run of bytes, named by its digest, which is its SHA-256. A large blob is cut into pieces
at places that depend on its own bytes, so an edit changes only the pieces near it. Each piece is
compressed, and stored once in a pack file. A holder is a part of the program that stores blobs: the
checkpoints, or the agent.

store.py       `ContentStore`, through which holders store and read blobs
intake.py      cuts new blobs into pieces and stores them
packs.py       the pack files
tables.py      the index: a database that says where each piece is, and who needs each blob
index.py       the queries on the index
collector.py   removes the blobs that no holder needs
pins.py        protects blobs that are in use from the collector
format_1.py    moves in the content of a state directory of format 1
"""
