"""What `from sandboxd import Client` gives: the daemon's client, with the agent's calls added."""

from .root import AsyncClient
from .sync import Client, Thread
from .threads import AsyncThread

__all__ = ["AsyncClient", "AsyncThread", "Client", "Thread"]
