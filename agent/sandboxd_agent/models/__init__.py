"""The models that the agent can use: what each can take, and asking one, with retries."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from sandboxd_agent.settings import AgentSettings
from sandboxd_agent.threads.history import Turn

from .records import Abilities, ModelFailed, Rejected, Reply, ToolOffer, Unavailable, WindowExceeded

if TYPE_CHECKING:
    from .provider import Provider

__all__ = [
    "Abilities",
    "ModelFailed",
    "Models",
    "Rejected",
    "Reply",
    "ToolOffer",
    "WindowExceeded",
    "family_of",
]

_ATTEMPTS, _LONGEST_PAUSE = 8, 30
_USUAL_WINDOW = 128_000


def family_of(model: str) -> str:
    """`openai-chat:x` and `openai:y` are of one family."""
    return model.partition(":")[0].partition("-")[0]


def _build(name: str) -> Provider:
    from .provider import Provider

    return Provider(name)


class Models:
    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self._providers: dict[str, Provider] = {}
        self._abilities: dict[str, Abilities] = {}
        self._importer = ThreadPoolExecutor(1)  # Two threads can trip over the library's imports.
        self.default = settings.model
        self.offered = list(dict.fromkeys(filter(None, [settings.model, *settings.models])))

    async def load(self, name: str) -> Provider:
        if name not in self._providers:  # A provider's SDK takes a second to import.
            self._providers[name] = await asyncio.wrap_future(self._importer.submit(_build, name))
        return self._providers[name]

    async def abilities(self, name: str | None) -> Abilities:
        """As they were last found."""
        if not name:
            return Abilities(self.settings.context_window or _USUAL_WINDOW)
        return self._abilities.get(name) or await self.find_abilities(name)

    async def find_abilities(self, name: str) -> Abilities:
        """Ask again: a local server may have been restarted with another model or window."""
        provider = await self.load(name)
        told, chosen = await provider.ask_server(), self.settings.context_window
        if told:
            found = replace(told, window=min(told.window, chosen or told.window))
        else:
            found = Abilities(chosen or provider.window or _USUAL_WINDOW, provider.sees_images)
        self._abilities[name] = found
        return found

    async def ask(
        self,
        name: str,
        instructions: str,
        turns: Sequence[Turn],
        tools: Sequence[ToolOffer] = (),
        on_text: Callable[[str | None], None] = lambda _: None,
        max_tokens: int | None = None,
    ) -> Reply:
        """`on_text` gets each piece, and None when what it got is withdrawn.

        This is the only place that waits and tries again: the providers' SDKs are told not to.
        """
        provider = await self.load(name)
        for attempt in range(_ATTEMPTS):
            try:
                reply = await provider.ask(instructions, turns, tools, on_text, max_tokens)
                if attempt:  # A local server may have been starting when it was asked.
                    await self.find_abilities(name)
                return reply
            except ModelFailed as error:
                on_text(None)
                if isinstance(error, WindowExceeded) and error.window:
                    known = await self.abilities(name)
                    self._abilities[name] = replace(known, window=min(known.window, error.window))
                if not isinstance(error, Unavailable):
                    raise
                if attempt == _ATTEMPTS - 1:
                    raise ModelFailed(f"After {_ATTEMPTS} tries: {error}") from None
                pause = min(2**attempt, _LONGEST_PAUSE) * random.uniform(0.5, 1)
                await asyncio.sleep(pause if error.retry_after is None else error.retry_after)
        raise AssertionError
