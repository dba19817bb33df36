"""Host names and policies, and the pure functions that decide on a connection. No I/O."""
