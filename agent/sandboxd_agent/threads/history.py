"""Adds a thread's events up to the model's context and what is still open. It does no I/O."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sandboxd_agent.records import Event, Request

from .token_counts import tokens_in

_TOKENS_PER_IMAGE = 1600
_WITHDRAWN = "[Left out, because the provider refused to answer it.]"


@dataclass(frozen=True)
class ToolCall:
    """A call of a tool that the model has asked for."""

    key: str
    """Our name for the call, unique in the thread: the reply's event, a dot, the part's index."""
    id: str
    """The provider's name for the call, which it may use twice."""
    name: str
    arguments: str
    """The arguments as the model wrote them, which may not be valid JSON."""
    nonce: str = ""
    """A random part of `command_id`. A thread restored from a backup uses its keys again."""

    @property
    def command_id(self) -> str:
        """The id of the command that this call runs.

        It is the same after a restart, so the call attaches to its command instead of repeating it.
        """
        return f"call-{self.key}{self.nonce}"


@dataclass(eq=False)
class Turn:
    """One item of the model's context: a message or notice, a reply, or a call's result."""

    role: Literal["user", "assistant", "tool"]
    event: int
    """The id of the event at which this turn entered the context."""
    text: str
    images: list[dict[str, str]] = field(default_factory=list)
    parts: list[dict[str, Any]] = field(default_factory=list)
    """A reply's pieces of text, reasoning and calls."""
    call: ToolCall | None = None
    """The call whose result this turn is."""
    origin: dict[str, Any] = field(default_factory=dict)
    """Data from the provider that must be sent back to it with this reply."""
    messages: list[str] = field(default_factory=list)
    """What people wrote: a message's own text, or those that a summary quotes."""
    is_summary: bool = False
    converted: Any = None
    """This turn in pydantic-ai's form, which models/messages.py makes once and keeps here."""

    @property
    def tokens(self) -> int:
        arguments = "".join(part.get("arguments", "") for part in self.parts)
        return tokens_in(self.text + arguments) + _TOKENS_PER_IMAGE * len(self.images)


def with_latest_images(turns: list[Turn], keep: int, note: str) -> list[Turn]:
    """Return the turns with `note` in place of all their images but the last `keep`."""
    excess = sum(len(turn.images) for turn in turns) - keep
    result = []
    for turn in turns:
        if excess > 0 and turn.images:
            text, images = f"{turn.text}\n[{note}]".lstrip(), turn.images[excess:]
            excess -= len(turn.images)
            turn = replace(turn, text=text, images=images, converted=None)
        result.append(turn)
    return result


class RepeatedCalls:
    """Counts how often the same call has had the same outcome, to notice a model that is stuck.

    The counts start again when a person writes, or when a new call succeeds after failures.
    """

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self.most_failures = 0
        """How often the call that has failed most has failed."""

    @staticmethod
    def _key(call: ToolCall, text: str, error: bool) -> int:
        """Identify a call and its outcome.

        An error's text is left out, because it often varies, with a time or an id in it.
        """
        return hash((call.name, call.arguments, None if error else text))

    def count(self, call: ToolCall, text: str, error: bool) -> int:
        """Return how often this call has had this outcome before."""
        return self._counts[self._key(call, text, error)]

    def add(self, call: ToolCall, text: str, error: bool) -> None:
        key = self._key(call, text, error)
        if not error and key not in self._counts and self.most_failures:
            self._counts.clear()  # This call may have mended what made the others fail.
            self.most_failures = 0
        self._counts[key] += 1
        if error:
            self.most_failures = max(self.most_failures, self._counts[key])


class History:
    """The state of a conversation, built by giving its events to `add` in order."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        """The model's context."""
        self.calls: dict[str, ToolCall] = {}
        """The calls that have no result yet, by key and in order."""
        self.latest_input = 0
        """The id of the event that holds the latest message or result."""
        self.started: set[str] = set()
        """The keys of the open calls that have begun and are not safe to make again."""
        self.requests: dict[str, Request] = {}
        """The requests that have no answer yet, by id."""
        self.hosts_of_call: dict[str, str] = {}
        """The hosts asked about during the current call and not denied, by the request's id."""
        self.answers: dict[str, dict[str, Any]] = {}
        """The answers that people have given to the open calls' requests, by the call's key."""
        self.tokens = 0
        """The size of `turns`: the provider's last count, plus an estimate for what came after."""
        self.commands: dict[str, bool] = {}
        """For each command that outlasted its call, by id, whether it was last seen running."""
        self.repeats = RepeatedCalls()
        self._held: list[Turn] = []
        """Turns that wait for the open calls, as nothing may come between a call and its result."""

    @property
    def answered(self) -> bool:
        """Whether the model has had the last word."""
        return not self.calls and bool(self.turns) and self.turns[-1].role == "assistant"

    @property
    def unanswered(self) -> list[Turn]:
        """The turns since the model last spoke."""
        start = len(self.turns)
        while start and self.turns[start - 1].role != "assistant":
            start -= 1
        return self.turns[start:]

    @property
    def allowed_during_call(self) -> list[str]:
        """The hosts that a person has allowed during the current call."""
        return [host for id, host in self.hosts_of_call.items() if id not in self.requests]

    def add(self, event: Event) -> None:
        """Apply the thread's next event."""
        id, data = event.id or 0, event.data
        if event.type in ("message", "result"):
            self.latest_input = id
        match event.type:
            case "message":
                text = "\n\n".join(filter(None, [data["text"], data["note"]]))
                self._append_or_hold(Turn("user", id, text, data["images"], messages=[text]))
                self.repeats = RepeatedCalls()
            case "note":
                self._append_or_hold(Turn("user", id, f"[{data['text']}]"))
            case "reply" if data["parts"]:
                self._add_reply(id, data)
            case "call_started":
                self.started.add(data["call"])
            case "result":
                self._add_result(id, data)
            case "request":
                self.requests[data["id"]] = Request(data["id"], data["kind"], data["text"])
                if self.calls and data["kind"] == "network":
                    self.hosts_of_call[data["id"]] = data["text"]
            case "answer":
                self.requests.pop(data["id"], None)
                if not data["allow"]:
                    self.hosts_of_call.pop(data["id"], None)
                if data["id"] in self.calls:
                    self.answers[data["id"]] = data
            case "compacted":
                kept = [turn for turn in self.turns if turn.event > data["through"]]
                summary = Turn("user", data["through"], data["text"], is_summary=True)
                summary.messages = data.get("messages", [])
                self.turns = [summary, *kept]
                self.tokens = sum(turn.tokens for turn in self.turns)
                self.commands = dict.fromkeys(data.get("running", []), True)
            case "images_left_out":
                self._replace_turns(with_latest_images(self.turns, data["keep"], data["text"]))
            case "refused":
                self._withdraw_unanswered()

    def _replace_turns(self, turns: list[Turn]) -> None:
        """Replace each turn by the one at its place in `turns`, and correct `tokens`."""
        pairs = zip(self.turns, turns, strict=True)
        saved = sum(old.tokens - new.tokens for old, new in pairs if new is not old)
        self.turns, self.tokens = turns, max(0, self.tokens - saved)

    def _withdraw_unanswered(self) -> None:
        """Blank what came since the model last spoke, apart from a summary.

        A provider goes on refusing for as long as what it objects to is in the context.
        """
        suspects = [turn for turn in self.unanswered if not turn.is_summary]
        blanks = {old: Turn(old.role, old.event, _WITHDRAWN, call=old.call) for old in suspects}
        self._replace_turns([blanks.get(turn, turn) for turn in self.turns])

    def _append(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.tokens += turn.tokens

    def _append_or_hold(self, turn: Turn) -> None:
        """Append the turn now or, if calls are open, after their results."""
        if self.calls:
            self._held.append(turn)
        else:
            self._append(turn)

    def _add_reply(self, id: int, data: dict[str, Any]) -> None:
        """Add the model's reply and open its calls.

        `data["heard"]` is the last event that the model was sent. Later turns arrived while it was
        replying, so they move behind the reply, where it will see them as new.
        """
        unheard = []
        while self.turns and self.turns[-1].event > data["heard"]:
            unheard.append(self.turns.pop())
            self.tokens -= unheard[-1].tokens
        parts, origin = data["parts"], data.get("origin", {})
        self._append(Turn("assistant", id, data["text"], parts=parts, origin=origin))
        self.tokens = data["tokens"] or self.tokens
        nonce = data.get("nonce", "")
        for number, part in enumerate(parts):
            if part["type"] == "call":
                key = f"{id}.{number}"
                self.calls[key] = ToolCall(key, part["id"], part["name"], part["arguments"], nonce)
        for late in reversed(unheard):
            late.event = id
            self._append_or_hold(late)

    def _add_result(self, id: int, data: dict[str, Any]) -> None:
        call = self.calls.pop(data["call"])
        self.started.discard(call.key)
        self.hosts_of_call.clear()
        self.answers.pop(call.key, None)
        self.commands |= data.get("commands", {})
        self.repeats.add(call, data["text"], data["error"])
        self._append(Turn("tool", id, data["text"], data["images"], call=call))
        if not self.calls:
            for turn in self._held:
                turn.event = id
                self._append(turn)
            self._held.clear()
