"""What a model's tools are made of. The agent and the MCP server share these.

commands.py   runs commands and Python cells, and waits for them or stops them
report.py     turns their results into what the model reads
text.py       shortens output, and removes colours and redrawn progress bars
files.py      reads a working file as text or as an image
images.py     converts an image to a form and size that a model takes
"""
