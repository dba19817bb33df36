"""The Python client. Its logic is written once, as coroutines; `sync` runs them without a loop."""

from .commands import AsyncCommand
from .root import AsyncClient
from .sandbox import AsyncSandbox
from .sync import Client, Command, Sandbox

__all__ = [
    "AsyncClient",
    "AsyncCommand",
    "AsyncSandbox",
    "Client",
    "Command",
    "Sandbox",
]
