"""Where things are inside a sandbox. The guest, the daemon and the agent all rely on these."""

HOME, PROJECT = "/home/user", "/project"
GUEST_DIR = "/opt/sandboxd/guest"
"""The guest's code. Existing containers mount this, and start by importing `guest.main`."""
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
