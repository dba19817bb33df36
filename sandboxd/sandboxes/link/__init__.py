"""The daemon's end of the link, the only connection between a sandbox and the outside."""
