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

# What a provider must see again, such as the signature of its reasoning.
_PART_ORIGIN = ("id", "signature", "provider_name", "provider_details")
_REPLY_ORIGIN = ("model_name", "provider_name", "canonical_system", "provider_details")
_BETWEEN = "I have the results."


def of_turns(turns: Sequence[Turn], alternate: bool) -> list[m.ModelMessage]:
    """With `alternate`, for a server whose template lets only the model speak after a result."""
    for turn in turns:
        turn.converted = turn.converted or _convert(turn)
    history: list[m.ModelMessage] = []
    for by_model, group in groupby(turns, lambda turn: turn.role == "assistant"):
        converted = [turn.converted for turn in group]
        history += converted if by_model else _requests(converted, alternate)
    return history


def _requests(parts: list[Any], alternate: bool) -> list[m.ModelMessage]:
    """All that lies between two replies: the results, and then one message from the user."""
    results = [part for part in parts if isinstance(part, m.ToolReturnPart)]
    said = [part for part in parts if isinstance(part, m.UserPromptPart)]
    if alternate:  # The library would send a result's images as a message from the user.
        said[:0] = [m.UserPromptPart(result.files) for result in results if result.files]
        results = [replace(r, content=r.content[0]) if r.files else r for r in results]  # type: ignore[index]
    if len(said) > 1:
        said = [_joined(said)]
    if alternate and results and said:
        between = m.ModelResponse([m.TextPart(_BETWEEN)])
        return [m.ModelRequest(results), between, m.ModelRequest(said)]
    return [m.ModelRequest([*results, *said])]


def _joined(said: list[m.UserPromptPart]) -> m.UserPromptPart:
    pieces = [
        piece
        for part in said
        for piece in ([part.content] if isinstance(part.content, str) else part.content)
    ]
    texts = [piece for piece in pieces if isinstance(piece, str)]
    images = [piece for piece in pieces if not isinstance(piece, str)]
    return m.UserPromptPart(_content("\n\n".join(texts), images))


def _content(text: str, images: list[Any]) -> Any:
    text = text if text.strip() else "[No text.]"  # Anthropic refuses text that is only space.
    return [text, *images] if images else text


def _tool_name(name: str) -> str:
    """A model can call a name that its provider then refuses to read."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def _convert(turn: Turn) -> object:
    images = [
        m.BinaryContent(base64.b64decode(image["base64"]), media_type=image["type"])
        for image in turn.images
    ]
    if turn.call:
        name = _tool_name(turn.call.name)
        return m.ToolReturnPart(name, _content(turn.text, images), turn.call.id)
    if turn.role == "user":
        return m.UserPromptPart(_content(turn.text, images))
    parts: list[m.ModelResponsePart] = []
    whole = dict(turn.origin)
    for part in _without_dangling_reasoning(turn.parts):
        origin = part.get("origin", {})
        if "provider_name" in origin:  # Older replies have it on their parts alone.
            whole.setdefault("provider_name", origin["provider_name"])
        if part["type"] == "call":
            name = _tool_name(part["name"])
            parts.append(m.ToolCallPart(name, part["arguments"], part["id"], **origin))
        elif part["type"] == "text":
            parts.append(m.TextPart(part["text"], **origin))
        else:
            parts.append(m.ThinkingPart(part["text"], **origin))
    return m.ModelResponse(parts, **whole)


def _without_dangling_reasoning(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Providers refuse reasoning that is not followed by the text or the call that it led to."""
    end = len(parts)
    while end and parts[end - 1]["type"] == "thinking":
        end -= 1
    return parts[:end]


def _origin(source: object, names: Sequence[str]) -> dict[str, Any]:
    found = {name: value for name in names if (value := getattr(source, name, None))}
    return dict(to_jsonable_python(well_formed(found), bytes_mode="base64"))


def reply_of(response: m.ModelResponse) -> Reply:
    given, cut, cut_call = list(response.parts), response.finish_reason == "length", None
    if cut and given and isinstance(last := given[-1], m.ToolCallPart):
        cut_call = last.tool_name
        given.pop()
    parts = []
    for part in given:
        stored: dict[str, Any]
        if isinstance(part, m.ToolCallPart):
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
    cost, usage = None, response.usage
    with suppress(LookupError, ValueError):
        cost = float(response.cost().total_price)
    return Reply(
        well_formed(_without_dangling_reasoning(parts)),
        usage.input_tokens,
        usage.cache_read_tokens,
        usage.output_tokens,
        cost,
        cut,
        cut_call,
        _refusal(response),
        _origin(response, _REPLY_ORIGIN),
    )


def _refusal(response: m.ModelResponse) -> str | None:
    if response.finish_reason != "content_filter":
        return None
    details = response.provider_details or {}
    names = ("finish_reason", "block_reason", "refusal_category", "refusal")
    return ": ".join(str(details[name]) for name in names if details.get(name)) or "content_filter"
