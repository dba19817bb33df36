"""The daemon's Python client. Users get it from `sandboxd`, with the agent's calls added.

Each call is written once, as a coroutine of `AsyncClient` or one of its parts. `sync` makes the
blocking classes from those. All calls go through `daemon_api`, and from there through one of the
two transports.
"""

from .commands import AsyncCommand
from .root import AsyncClient
from .sandbox import AsyncSandbox
from .sync import Client, Command, Sandbox

__all__ = ["AsyncClient", "AsyncCommand", "AsyncSandbox", "Client", "Command", "Sandbox"]
