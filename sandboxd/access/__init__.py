"""Who is calling: tokens, roles and workspaces."""
