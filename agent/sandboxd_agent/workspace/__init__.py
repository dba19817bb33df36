"""What a workspace keeps beside its threads.

- resources.py stores agents, connections, memories, skills and projects by name, and specs.py says
  what each of them is made of.
- connections.py calls MCP servers, memory.py keeps memories' records, and skills.py reads skills.
- learning.py turns what runs suggest into memories, skills and instructions.
- library.py stores outputs, and table_outputs.py reads and changes those that are tables.
"""
