"""The model's step in a run: make the context fit, ask, and store the reply or say why not."""

import re
import secrets
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate

from sandboxd_agent.models import Models
from sandboxd_agent.models.records import ModelFailed, Rejected, Reply, ToolOffer, WindowExceeded
from sandboxd_agent.threads.history import Turn, with_latest_images
from sandboxd_agent.threads.thread import NewEvent, Thread

from . import compaction, toolset, usage
from .run_config import RunConfig

_IMAGE_BYTES, _IMAGE_COUNT = 16_000_000, 100
"""These fit in one request to any provider: Gemini takes 20 MB, Anthropic 32 MB and 100 images."""
_MAX_UNUSABLE, _MAX_OVERFLOWS = 4, 3

_NO_IMAGES = "An image is left out here, because this model could not take it."
_OLD_IMAGES = "An older image is left out here, to make room for newer ones."
_EMPTY = "Your reply was empty or unreadable. Go on with the work, or give your answer."
_CUT_TEXT = "Your reply was cut off at the limit on output. Go on from there, and be brief."
_CUT_CALL = (
    "Your reply was cut off at the limit on output, so its last call, to {}, was not made."
    " Do that work in several smaller calls."
)


def reply_event(reply: Reply, text: str, heard: int, tokens: int = 0) -> NewEvent:
    """Return the event that stores a reply. People see `text`, and the model the reply's parts.

    `heard` is the last event that the model had been sent. `tokens` is the size of the
    conversation as the provider counted it, or 0 if that is not known.
    """
    data = {"text": text, "parts": reply.parts, "cut": reply.cut, "origin": reply.origin}
    return "reply", data | {"heard": heard, "tokens": tokens, "nonce": f"-{secrets.token_hex(3)}"}


class ModelStepper:
    """Takes a run's steps, one reply each. It remembers only what a restart can safely forget."""

    def __init__(self, thread: Thread, models: Models, model: str) -> None:
        self._thread, self.models, self.model = thread, models, model
        self._unusable = 0
        """How many replies in a row were empty or cut off."""
        self._summary_failed = False
        self._refused_tools: set[str] = set()
        self._last_request: tuple[Turn, int] | None = None
        """The last request's first turn, and the request's tokens as the server counted them."""

    async def step(self, config: RunConfig) -> None:
        """Get one reply from the model, and store it. `ModelFailed` means the run cannot go on."""
        thread = self._thread
        await self._limit_images()
        await self._compact_if_full(config)
        for _ in range(_MAX_OVERFLOWS):
            with suppress(WindowExceeded):
                return await self._ask(config)
            # The window may be smaller than is known, but it is no larger than this request.
            window = min(await self._window(config), config.tokens + thread.history.tokens)
            await compaction.compact(thread, self.models, self.model, window, must=True)
        return await self._ask(config)

    async def _window(self, config: RunConfig) -> int:
        """Return the model's window, or fail if it leaves too little room for a conversation."""
        window = (await self.models.abilities(self.model)).window
        if config.tokens > 0.75 * window:
            raise ModelFailed(
                f"The model's window is {window:,} tokens, and the instructions and tools alone"
                f" take about {config.tokens:,}. Give the model a larger window (Ollama:"
                " OLLAMA_CONTEXT_LENGTH; llama.cpp: --ctx-size), or the agent fewer tools."
            )
        return window

    async def _limit_images(self) -> None:
        """Leave out of the context the images that the model cannot see, or has no room for."""
        history = self._thread.history
        sizes = [len(image["base64"]) for turn in history.turns for image in turn.images]
        if sizes and not (await self.models.abilities(self.model)).sees_images:
            keep, note = 0, _NO_IMAGES
        elif (fitting := _fitting(sizes)) < len(sizes):
            # Half of them go at once, as each change to old turns empties the provider's cache.
            unseen = _image_count(history.unanswered)
            keep, note = min(fitting, max(unseen, fitting // 2)), _OLD_IMAGES
        else:
            return
        async with self._thread.lock:
            await self._thread.commit(("images_left_out", {"keep": keep, "text": note}))

    async def _compact_if_full(self, config: RunConfig) -> None:
        """Compact the context if it is nearly full, or if a person has asked for that."""
        thread, window = self._thread, await self._window(config)
        async with thread.compacting:  # A compaction from before this run may still be under way.
            used = thread.history.tokens
        room = window - config.tokens
        # Where the tools take most of the window, a summary must not be due at every step.
        full = used > max(config.compact_at * window - config.tokens, room / 2)
        must = used > 0.9 * room
        if thread.compact_soon or (full and (must or not self._summary_failed)):
            thread.compact_soon, self._summary_failed = False, True
            with suppress(compaction.NoSummary):  # There is still room to go on without one.
                await compaction.compact(thread, self.models, self.model, window, must)
                self._summary_failed = False

    async def _ask(self, config: RunConfig) -> None:
        """Ask the model, and store its reply.

        If the provider rejects a tool or images, ask again without them. They would otherwise be
        in every later request too.
        """
        thread, history = self._thread, self._thread.history
        heard = thread.last_event
        sent = turns = list(history.turns)
        events: list[NewEvent] = []
        while True:
            offers = [offer for offer in config.offers if offer.name not in self._refused_tools]
            try:
                reply = await self._request(config, sent, offers)
                return await self._store(config, heard, reply, events)
            except Rejected as error:
                if name := _blamed_tool(str(error), offers):
                    self._refused_tools.add(name)
                    async with thread.lock:
                        await thread.commit(("tool_left_out", {"name": name, "text": str(error)}))
                elif count := _image_count(sent):
                    unseen = _image_count(history.unanswered)
                    keep = unseen if 0 < unseen < count else count // 2
                    note = _OLD_IMAGES if keep else _NO_IMAGES
                    sent = with_latest_images(turns, keep, note)
                    events = [("images_left_out", {"keep": keep, "text": note})]
                else:
                    raise

    async def _request(
        self, config: RunConfig, turns: list[Turn], offers: list[ToolOffer]
    ) -> Reply:
        """Send one request. Raise `WindowExceeded` if the server seems to have cut it silently."""
        thread, abilities = self._thread, await self.models.abilities(self.model)
        most = None
        if abilities.truncates:  # Past its window, the model would forget the start and write on.
            most = max(256, abilities.window - config.tokens - thread.history.tokens)
        show = partial(thread.show, "text")
        reply = await self.models.ask(self.model, config.instructions, turns, offers, show, most)
        abilities = await self.models.abilities(self.model)  # A server that was down may be up now.
        if abilities.truncates and reply.input_tokens:
            last, self._last_request = self._last_request, (turns[0], reply.input_tokens)
            shrank = last and last[0] is turns[0] and reply.input_tokens < last[1]
            may_overflow = config.tokens + thread.history.tokens > abilities.window / 2
            if (shrank and may_overflow) or reply.input_tokens >= abilities.window:
                thread.show("text", None)
                raise WindowExceeded("its server cut the request.")
        return reply

    async def _store(
        self, config: RunConfig, heard: int, reply: Reply, events: list[NewEvent]
    ) -> None:
        """Store the reply and its cost. Raise `ModelFailed` afterwards if it ends the run."""
        thread, failure = self._thread, None
        if reply.refusal:
            events.append(reply_event(replace(reply, parts=[]), reply.text, heard))
            events.append(("refused", {"text": reply.refusal}))
            failure = (
                f"The provider refused to answer ({reply.refusal}). What it was answering is now"
                " left out of the model's context, so that the thread can go on."
            )
        else:
            counted = reply.input_tokens + reply.output_tokens - config.tokens
            events.append(reply_event(reply, reply.text, heard, max(0, counted)))
            advice = _advice(reply)
            has_calls = any(part["type"] == "call" for part in reply.parts)
            self._unusable = self._unusable + 1 if advice and not has_calls else 0
            if self._unusable == _MAX_UNUSABLE:
                how = "cut off at its limit on output" if reply.cut else "empty or unreadable"
                failure = f"The model's last {_MAX_UNUSABLE} replies were {how}."
            elif advice:
                events.append(("note", {"text": advice}))
        async with thread.lock:
            run = usage.charged(thread.current_run(), reply)
            await thread.commit(*events, run=replace(run, steps=run.steps + 1))
            if failure:
                raise ModelFailed(failure)


def _advice(reply: Reply) -> str | None:
    """Return what to tell the model if its reply was cut off or empty, or else None."""
    if reply.cut:
        return _CUT_CALL.format(reply.cut_call) if reply.cut_call else _CUT_TEXT
    return None if reply.parts else _EMPTY


def _image_count(turns: list[Turn]) -> int:
    return sum(len(turn.images) for turn in turns)


def _fitting(sizes: list[int]) -> int:
    """Return how many of the last images of these sizes fit in a request."""
    totals = accumulate(reversed(sizes[-_IMAGE_COUNT:]))
    return sum(total <= _IMAGE_BYTES for total in totals)


def _blamed_tool(error: str, offers: list[ToolOffer]) -> str | None:
    """Return the connection's tool that a provider's error names, by its index or its name."""
    place = re.search(r"(?:tools|declarations)[.\[](\d+)(?!\]\.function_?[dD]ecl)", error)
    for index, offer in enumerate(offers):
        named = re.search(rf"(?<![\w-]){offer.name}(?![\w-])", error)
        if offer.name not in toolset.BUILT_IN and (named or (place and int(place[1]) == index)):
            return offer.name
    return None
