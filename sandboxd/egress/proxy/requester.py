"""The sandbox's end of a connection, and reports to the command that made the connection."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

from sandboxd.egress.rules.names import Target
from sandboxd.errors import SandboxdError
from sandboxd.protocol.records import State
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.channel import Channel

from .first_bytes import MAX_HEAD

T = TypeVar("T")

_GUEST_SECONDS = 10


@dataclass(frozen=True)
class Requester:
    sandbox: Sandbox
    """Known from the socket that accepted the connection, so a guest cannot pose as another."""
    channel: Channel
    client_port: int
    """The client's port inside the sandbox, by which the guest finds the command."""

    async def _ask_guest(self, default: T, call: str, **arguments: object) -> T:
        """Call the guest, or return `default` if it does not answer. No verdict depends on it."""
        with suppress(SandboxdError, TimeoutError):
            async with asyncio.timeout(_GUEST_SECONDS), self.sandbox.link.reporting:
                if self.sandbox.state is State.AWAKE:
                    return await self.sandbox.link.ask(
                        type(default), call, None, client_port=self.client_port, **arguments
                    )
        return default

    async def report_blocked(
        self, target: Target, status: Literal["waiting", "refused"], reason: str
    ) -> str:
        """Tell the guest that the connection is held or refused, and return its command line."""
        entry = {**target._asdict(), "status": status, "reason": reason}
        command = await self._ask_guest("", "blocked", entry=entry)
        return command[:200].encode(errors="replace").decode()

    async def report_released(self, target: Target, allowed: bool) -> bool:
        """Tell the guest that the hold is over, and return whether the client is still there."""
        return await self._ask_guest(True, "released", allowed=str(target) if allowed else None)

    async def wait_until_gone(self) -> None:
        """Wait until the client has left. What it sends meanwhile is kept for the next read.

        A client that has only ended its output may still await an answer, so the guest is asked.
        """
        data = self.channel.take_unread()
        try:
            with suppress(OSError):
                while len(data) <= MAX_HEAD and (more := await self.channel.receive()):
                    data += more
        finally:
            self.channel.unread = data
        pause = 0.05
        while await self._ask_guest(True, "connected"):  # noqa: ASYNC110
            await asyncio.sleep(pause := min(2 * pause, 2))
