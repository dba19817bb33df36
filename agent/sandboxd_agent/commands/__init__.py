"""What the agent adds to the `sandboxd` command. These use the public client alone."""
