"""A connection from a sandbox, and telling the command behind it what became of it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

from sandboxd.egress.rules.names import Target
from sandboxd.errors import SandboxdError
from sandboxd.protocol.records import State
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd.sandboxes.link.channel import Channel

from .openings import MAX_OPENING

T = TypeVar("T")

_GUEST_SECONDS = 10


@dataclass(frozen=True)
class Origin:
    sandbox: Sandbox
    """The socket that accepted the connection says which. All else is the guest's word."""
    channel: Channel
    client_port: int

    async def _ask(self, default: T, call: str, **arguments: object) -> T:
        """No decision depends on the guest, so it may fail to answer."""
        with suppress(SandboxdError, TimeoutError):
            async with asyncio.timeout(_GUEST_SECONDS), self.sandbox.link.reporting:
                if self.sandbox.state is State.AWAKE:
                    return await self.sandbox.link.ask(
                        type(default), call, None, client_port=self.client_port, **arguments
                    )
        return default

    async def block(
        self, target: Target, status: Literal["waiting", "refused"], reason: str
    ) -> str:
        """The answer is the command that made the connection."""
        entry = {**target._asdict(), "status": status, "reason": reason}
        command = await self._ask("", "blocked", entry=entry)
        return command[:200].encode(errors="replace").decode()

    async def release(self, allowed: Target | None) -> bool:
        """False if the client has left."""
        return await self._ask(True, "released", allowed=allowed and str(allowed))

    async def wait_until_gone(self) -> None:
        """What the client sends meanwhile stays unread. A half-close is not leaving."""
        data = self.channel.take_unread()
        try:
            with suppress(OSError):
                while len(data) <= MAX_OPENING and (more := await self.channel.receive()):
                    data += more
        finally:
            self.channel.unread = data
        pause = 0.05
        while await self._ask(True, "connected"):  # noqa: ASYNC110
            await asyncio.sleep(pause := min(2 * pause, 2))
