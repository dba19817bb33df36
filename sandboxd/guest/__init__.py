"""The resident process of a sandbox. Standard library only, on Python 3.10 or later.

Every import here is paid for by each new sandbox, in start-up time and in memory.
"""

HOME, PROJECT = "/home/user", "/project"
LINK_DIR = "/run/sandboxd/link"
SOCKET_NAME = "socket"
PROXY_PORT = 3128
CA_BUNDLE_NAME = "extra-ca.crt"
SAVED_VARIABLES = "/var/tmp/.sandboxd-variables"
STDIN_PREFIX = "/tmp/.sandboxd-stdin-"
SCRATCH = ("/tmp", "/var/tmp")
UNUSED_MARK = "/run/sandboxd/unused"
"""A file that is emptied at the first call that the sandbox serves."""
OWNER_NOTE = "/run/sandboxd/owner"
"""A file that says whose sandbox this is: workspace/thread."""
DELETED_FROM_IMAGE = "//deleted"
"""In a checkpoint, the entry that lists such paths."""
MAX_DISPLAY = 32 << 20
