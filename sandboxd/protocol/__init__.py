"""What the daemon, the client and the guest say to each other. Standard library only."""
