"""sandboxd: the self-hosted place where AI agents run code.

These are the names that users import. Nothing inside the project imports them from here.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import SandboxdError

if TYPE_CHECKING:
    from sandboxd_agent.client import AsyncClient, AsyncThread, Client, Thread

    from .client import AsyncCommand, AsyncSandbox, Command, Sandbox
    from .protocol.records import (
        Blocked,
        Checkpoint,
        Chunk,
        CommandInfo,
        FileInfo,
        Grant,
        PythonResult,
        Question,
        Result,
        SandboxInfo,
        State,
    )
else:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        """Import a public name at its first use.

        It cannot be done sooner, because the agent's client itself imports this package. The
        agent's client is tried before the daemon's, as its classes extend those of the same name.
        """
        if name in __all__:
            for home in (".protocol.records", "sandboxd_agent.client", ".client"):
                if hasattr(module := import_module(home, __name__), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'sandboxd' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals().keys() | __all__]


__all__ = [
    "AsyncClient",
    "AsyncCommand",
    "AsyncSandbox",
    "AsyncThread",
    "Blocked",
    "Checkpoint",
    "Chunk",
    "Client",
    "Command",
    "CommandInfo",
    "FileInfo",
    "Grant",
    "PythonResult",
    "Question",
    "Result",
    "Sandbox",
    "SandboxInfo",
    "SandboxdError",
    "State",
    "Thread",
]
