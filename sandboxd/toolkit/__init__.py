"""What the tools of any model are made of. The agent and the MCP server share these."""
