"""What an operator configures: the daemon's settings and the sandbox templates."""
