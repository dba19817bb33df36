"""Thin adapters over the public client, for the tools that people already use.

mcp.py           an MCP server
inspect.py       a sandbox provider for Inspect
pydantic_ai.py   a workspace backend for pydantic-ai
"""
