"""`python -m sandboxd`: the `sandboxd` command without the agent."""

from .cli import main

main()
