"""The beginnings of paths that many routes share."""

SANDBOX = "/v1/sandboxes/{thread}"
COMMAND = SANDBOX + "/commands/{id}"
FILES = SANDBOX + "/files"
