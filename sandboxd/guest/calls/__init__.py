"""What the daemon can ask of the guest. A call is served by the method of the same name."""
