"""The agent: conversations in which a model works in a sandbox.

It is served beside the daemon, and reaches sandboxes only through the public client. From the top
layer down:

- assembly.py puts it together, and openapi.py prints the document of all routes.
- api/ has the HTTP routes, and services/ the use cases behind them, with their authorisation.
- loop/ does the runs, in which the model calls the tools of tools/.
- workspace/ has what a team shares: agents, connections, memories, skills and the Library.
- models/ speaks to model providers.
- threads/ has a thread's events and sources, and storage/ the tables.
- records.py has what the routes answer with, and settings.py the environment variables.

client/ is the Python client, and cli.py with commands/ the command line.
"""
