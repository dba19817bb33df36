"""What a thread's events add up to: the model's context, and what is still open. No I/O."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sandboxd_agent.records import Event, Request

from .tokens import tokens_in

_TOKENS_PER_IMAGE = 1600
_WITHDRAWN = "[Left out, because the provider refused to answer it.]"


@dataclass(frozen=True)
class ToolCall:
    key: str
    """Ours, and unique in the thread. A provider may use its `id` twice."""
    id: str
    name: str
    arguments: str
    """JSON, if the model got it right."""
    nonce: str = ""
    """Random, because a thread that is restored from a backup uses its keys a second time."""

    @property
    def command_id(self) -> str:
        """The same after a restart, so the call attaches to its command instead of repeating it."""
        return f"call-{self.key}{self.nonce}"


@dataclass(eq=False)
class Turn:
    role: Literal["user", "assistant", "tool"]
    event: int
    text: str
    images: list[dict[str, str]] = field(default_factory=list)
    parts: list[dict[str, Any]] = field(default_factory=list)
    call: ToolCall | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    """Of a reply: what its provider must see again."""
    messages: list[str] = field(default_factory=list)
    """What people wrote: a message's own text, or those that a summary quotes."""
    is_summary: bool = False
    converted: Any = None
    """The model library's form of it, made once."""

    @property
    def tokens(self) -> int:
        arguments = "".join(part.get("arguments", "") for part in self.parts)
        return tokens_in(self.text + arguments) + _TOKENS_PER_IMAGE * len(self.images)


def with_latest_images(turns: list[Turn], keep: int, note: str) -> list[Turn]:
    """The same turns, with the note in place of all images but the last `keep`."""
    excess, result = sum(len(turn.images) for turn in turns) - keep, []
    for turn in turns:
        if excess > 0 and turn.images:
            text, images = f"{turn.text}\n[{note}]".lstrip(), turn.images[excess:]
            excess -= len(turn.images)
            turn = replace(turn, text=text, images=images, converted=None)
        result.append(turn)
    return result


class RepeatedCalls:
    """Counts the calls that are made again, until a new call succeeds or a person speaks."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self.most_failures = 0
        """Of any one call."""

    @staticmethod
    def _key(call: ToolCall, text: str, error: bool) -> int:
        # An error's text often varies, with a time or an id in it.
        return hash((call.name, call.arguments, None if error else text))

    def count(self, call: ToolCall, text: str, error: bool) -> int:
        """How often this call has had this outcome before."""
        return self._counts[self._key(call, text, error)]

    def add(self, call: ToolCall, text: str, error: bool) -> None:
        key = self._key(call, text, error)
        if not error and key not in self._counts and self.most_failures:
            self._counts.clear()  # It may have mended what made the others fail.
            self.most_failures = 0
        self._counts[key] += 1
        if error:
            self.most_failures = max(self.most_failures, self._counts[key])


class History:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.calls: dict[str, ToolCall] = {}
        """Those without a result, in order."""
        self.latest_input = 0
        """The event of the latest message or result."""
        self.started: set[str] = set()
        self.requests: dict[str, Request] = {}
        self.hosts_of_call: dict[str, str] = {}
        """By request, the hosts that were asked about during this call and not denied."""
        self.answers: dict[str, dict[str, Any]] = {}
        """To the requests of open calls, by the call's key."""
        self.tokens = 0
        """Of the conversation: the provider's last count, and an estimate for what came after."""
        self.commands: dict[str, bool] = {}
        """Those that outlasted their call, by id, and whether each was running when last seen."""
        self.repeats = RepeatedCalls()
        self._held: list[Turn] = []  # Nothing may come between a call and its result.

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
        return [host for id, host in self.hosts_of_call.items() if id not in self.requests]

    def add(self, event: Event) -> None:
        id, data = event.id or 0, event.data
        if event.type in ("message", "result"):
            self.latest_input = id
        match event.type:
            case "message":
                text = "\n\n".join(filter(None, [data["text"], data["note"]]))
                self._say(Turn("user", id, text, data["images"], messages=[text]))
                self.repeats = RepeatedCalls()
            case "note":
                self._say(Turn("user", id, f"[{data['text']}]"))
            case "reply" if data["parts"]:
                self._reply(id, data)
            case "call_started":
                self.started.add(data["call"])
            case "result":
                self._result(id, data)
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
                self._replace(with_latest_images(self.turns, data["keep"], data["text"]))
            case "refused":
                self._withdraw_unanswered()

    def _replace(self, turns: list[Turn]) -> None:
        pairs = zip(self.turns, turns, strict=True)
        saved = sum(old.tokens - new.tokens for old, new in pairs if new is not old)
        self.turns, self.tokens = turns, max(0, self.tokens - saved)

    def _withdraw_unanswered(self) -> None:
        """A provider goes on refusing for as long as what it objects to is in the context."""
        suspects = {turn for turn in self.unanswered if not turn.is_summary}
        self._replace(
            [
                Turn(turn.role, turn.event, _WITHDRAWN, call=turn.call)
                if turn in suspects
                else turn
                for turn in self.turns
            ]
        )

    def _append(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.tokens += turn.tokens

    def _say(self, turn: Turn) -> None:
        if self.calls:
            self._held.append(turn)
        else:
            self._append(turn)

    def _reply(self, id: int, data: dict[str, Any]) -> None:
        turn = Turn(
            "assistant", id, data["text"], parts=data["parts"], origin=data.get("origin", {})
        )
        # What arrived while the model was speaking is yet to be heard by it.
        unheard = []
        while self.turns and self.turns[-1].event > data["heard"]:
            unheard.append(self.turns.pop())
            self.tokens -= unheard[-1].tokens
        self._append(turn)
        self.tokens = data["tokens"] or self.tokens
        nonce = data.get("nonce", "")
        for number, part in enumerate(turn.parts):
            if part["type"] == "call":
                key = f"{id}.{number}"
                self.calls[key] = ToolCall(key, part["id"], part["name"], part["arguments"], nonce)
        for late in reversed(unheard):
            late.event = id
            self._say(late)

    def _result(self, id: int, data: dict[str, Any]) -> None:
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
