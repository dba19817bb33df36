"""Converts between our stored turns and pydantic-ai's messages."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic_ai import messages as m
from pydantic_core import to_jsonable_python

from sandboxd_agent.threads.characters import well_formed
from sandboxd_agent.threads.history import Turn

from .records import Reply

_PART_ORIGIN = ("id", "signature", "provider_name", "provider_details")
"""The fields of a part that its provider must see again, such as the signature of reasoning."""
_REPLY_ORIGIN = ("model_name", "provider_name", "canonical_system", "provider_details")
"""The fields of a whole reply that its provider must see again."""
_FILLER_REPLY = "I have the results."
"""A made-up reply that separates results from a user's message where the roles must alternate."""


def of_turns(turns: Sequence[Turn], alternate: bool) -> list[m.ModelMessage]:
    """Convert the turns to pydantic-ai's messages.

    `alternate` is for a server whose chat template lets only the model speak after a result.
    """
    for turn in turns:
        turn.converted = turn.converted or _convert(turn)
    history: list[m.ModelMessage] = []
    for by_model, group in groupby(turns, lambda turn: turn.role == "assistant"):
        converted = [turn.converted for turn in group]
        history += converted if by_model else _requests(converted, alternate)
    return history


def _requests(parts: list[Any], alternate: bool) -> list[m.ModelMessage]:
    """Arrange the parts between two replies: the results first, then one message from the user."""
    results = [part for part in parts if isinstance(part, m.ToolReturnPart)]
    said = [part for part in parts if isinstance(part, m.UserPromptPart)]
    if alternate:  # The library would send a result's images as a message from the user.
        said[:0] = [m.UserPromptPart(result.files) for result in results if result.files]
        results = [replace(r, content=r.content[0]) if r.files else r for r in results]  # type: ignore[index]
    if len(said) > 1:
        said = [_joined(said)]
    if alternate and results and said:
        filler = m.ModelResponse([m.TextPart(_FILLER_REPLY)])
        return [m.ModelRequest(results), filler, m.ModelRequest(said)]
    return [m.ModelRequest([*results, *said])]


def _joined(said: list[m.UserPromptPart]) -> m.UserPromptPart:
    """Join several messages from the user into one, with the images after the text."""
    pieces: list[Any] = []
    for part in said:
        pieces += [part.content] if isinstance(part.content, str) else part.content
    texts = [piece for piece in pieces if isinstance(piece, str)]
    images = [piece for piece in pieces if not isinstance(piece, str)]
    return m.UserPromptPart(_content("\n\n".join(texts), images))


def _content(text: str, images: list[Any]) -> Any:
    """Return the content of a message or a result: its text alone, or a list with its images."""
    text = text if text.strip() else "[No text.]"  # Anthropic refuses text that is only space.
    return [text, *images] if images else text


def _tool_name(name: str) -> str:
    """Make a tool's name valid. A model can call a name that its provider then refuses to read."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def _convert(turn: Turn) -> object:
    """Convert a reply to a whole message, and any other turn to a part of a request."""
    images = [
        m.BinaryContent(base64.b64decode(image["base64"]), media_type=image["type"])
        for image in turn.images
    ]
    content = _content(turn.text, images)
    if turn.call:
        return m.ToolReturnPart(_tool_name(turn.call.name), content, turn.call.id)
    if turn.role == "user":
        return m.UserPromptPart(content)
    parts: list[m.ModelResponsePart] = []
    reply_origin = dict(turn.origin)
    for part in _without_dangling_reasoning(turn.parts):
        origin = part.get("origin", {})
        if "provider_name" in origin:  # Older replies have it on their parts alone.
            reply_origin.setdefault("provider_name", origin["provider_name"])
        if part["type"] == "call":
            name = _tool_name(part["name"])
            parts.append(m.ToolCallPart(name, part["arguments"], part["id"], **origin))
        elif part["type"] == "text":
            parts.append(m.TextPart(part["text"], **origin))
        else:
            parts.append(m.ThinkingPart(part["text"], **origin))
    return m.ModelResponse(parts, **reply_origin)


def _without_dangling_reasoning(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drop reasoning from the end. Providers refuse it without the text or call that it led to."""
    while parts and parts[-1]["type"] == "thinking":
        parts = parts[:-1]
    return parts


def _origin(source: object, names: Sequence[str]) -> dict[str, Any]:
    """Return those of the named attributes that are set, in a form that can be stored as JSON."""
    found = {name: value for name in names if (value := getattr(source, name, None))}
    return dict(to_jsonable_python(well_formed(found), bytes_mode="base64"))


def reply_of(response: m.ModelResponse) -> Reply:
    """Convert a response to a `Reply`, without a call that the limit on output cut off."""
    cut, cut_call = response.finish_reason == "length", None
    parts: list[dict[str, Any]] = []
    for part in response.parts:
        if isinstance(part, m.ToolCallPart):
            if cut and part is response.parts[-1]:
                cut_call = part.tool_name
                break
            arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
            stored = {"type": "call", "id": part.tool_call_id, "name": part.tool_name}
            stored["arguments"] = arguments
        elif isinstance(part, m.ThinkingPart):
            stored = {"type": "thinking", "text": part.content}
        elif isinstance(part, m.TextPart) and part.content.strip():
            stored = {"type": "text", "text": part.content}
        else:
            continue
        parts.append(stored | {"origin": _origin(part, _PART_ORIGIN)})
    cost = None
    with suppress(LookupError, ValueError):  # The library does not know every model's prices.
        cost = float(response.cost().total_price)
    return Reply(
        well_formed(_without_dangling_reasoning(parts)),
        response.usage.input_tokens,
        response.usage.cache_read_tokens,
        response.usage.output_tokens,
        cost,
        cut,
        cut_call,
        _refusal(response),
        _origin(response, _REPLY_ORIGIN),
    )


def _refusal(response: m.ModelResponse) -> str | None:
    """Return the provider's reason if its content filter ended the response."""
    if response.finish_reason != "content_filter":
        return None
    details = response.provider_details or {}
    names = ("finish_reason", "block_reason", "refusal_category", "refusal")
    return ": ".join(str(details[name]) for name in names if details.get(name)) or "content_filter"
