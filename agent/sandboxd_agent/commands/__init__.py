"""What the agent adds to the `sandboxd` command. Each command uses only the public client.

- chat.py has `chat` and `console`, and threads.py has `thread`.
- team.py has the commands for what a workspace's members share, such as `agent` and `library`.
"""
