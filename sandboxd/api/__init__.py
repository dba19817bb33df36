"""The HTTP API. A route parses a request, calls a service, and answers. It decides nothing."""
