"""The language models that the agent can use. `Models` asks one, and tries again if it fails.

- records.py has what goes to a model and what comes back, and the ways in which that fails.
- provider.py makes one request through pydantic-ai, and messages.py converts to and from its types.
- servers.py asks a self-hosted server for its model's window and whether it sees images.

provider.py and messages.py are imported only when a model is first used, as that is slow.
"""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from sandboxd_agent.settings import AgentSettings
from sandboxd_agent.threads.history import Turn

from .records import Abilities, ModelFailed, Reply, ToolOffer, Unavailable, WindowExceeded

if TYPE_CHECKING:
    from .provider import Provider

_ATTEMPTS, _MAX_PAUSE_SECONDS = 8, 30
_USUAL_WINDOW = 128_000
"""The window, in tokens, that is assumed when nothing tells a model's own."""


def family_of(model: str) -> str:
    """Return the model's family of providers: `openai` for both `openai-chat:x` and `openai:y`."""
    return model.partition(":")[0].partition("-")[0]


def _import(name: str) -> Provider:
    """Import what the model needs, and return its `Provider`."""
    from .provider import Provider

    return Provider(name)


class Models:
    """Loads and asks models, each by its name in the form `provider:model`."""

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self._providers: dict[str, Provider] = {}
        self._abilities: dict[str, Abilities] = {}
        self._importer = ThreadPoolExecutor(1)  # Two threads can trip over the library's imports.
        self.default = settings.model
        self.offered = list(dict.fromkeys(filter(None, [settings.model, *settings.models])))
        """The names that people can choose from, with the default first."""

    async def load(self, name: str) -> Provider:
        """Return the model's `Provider`, or raise `Invalid` if the model cannot be used.

        The first call works off the event loop, as a provider's SDK takes a second to import.
        """
        if name not in self._providers:
            self._providers[name] = await asyncio.wrap_future(self._importer.submit(_import, name))
        return self._providers[name]

    async def abilities(self, name: str | None) -> Abilities:
        """Return the model's abilities as they were last found, or usual ones if `name` is None."""
        if not name:
            return Abilities(self.settings.context_window or _USUAL_WINDOW)
        return self._abilities.get(name) or await self.find_abilities(name)

    async def find_abilities(self, name: str) -> Abilities:
        """Find the model's abilities anew.

        A local server may have been restarted with another model or window.
        """
        provider = await self.load(name)
        reported, configured = await provider.ask_server(), self.settings.context_window
        if reported:
            found = replace(reported, window=min(reported.window, configured or reported.window))
        else:
            found = Abilities(configured or provider.window or _USUAL_WINDOW, provider.sees_images)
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
        """Return the model's reply to the conversation, or raise `ModelFailed`.

        `on_text` is called with each piece of the reply's text as it comes, and with None when a
        failure withdraws the pieces so far.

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
                pause = min(2**attempt, _MAX_PAUSE_SECONDS) * random.uniform(0.5, 1)
                await asyncio.sleep(pause if error.retry_after is None else error.retry_after)
        raise AssertionError
