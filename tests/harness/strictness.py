"""Checks a request for what real model providers refuse. The agent must never send any of it."""

import json
import re


def history_of(request):
    """Return a request's messages, in whichever provider's format it is."""
    return request.get("messages") or request.get("input") or request["contents"]


def tools_of(request):
    """Return the schemas of a request's tools by name, in whichever provider's format it is."""
    tools = request.get("tools") or request.get("toolConfig", {}).get("tools", [])
    tools = [each for tool in tools for each in tool.get("functionDeclarations", [tool])]
    tools = [tool.get("function") or tool.get("toolSpec") or tool for tool in tools]
    names = ("parameters", "input_schema", "parameters_json_schema", "parametersJsonSchema")
    return {
        tool["name"]: next((tool[n] for n in names if n in tool), None)
        or tool["inputSchema"]["json"]
        for tool in tools
        if "name" in tool
    }


def _call(id, name, arguments):
    """Check a tool call's name and arguments, and return ("call", id)."""
    assert re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), "a call's name"
    given = json.loads(arguments) if isinstance(arguments, str) else arguments
    assert isinstance(given, dict), "a call's arguments"
    return "call", id


def _piece(block, role):
    """Check one block of a message's content, and return it as a pair like those of `_pieces`."""
    assert block.get("text", "x").strip(), "empty text"
    if block.get("type") == "tool_use":
        return _call(block["id"], block["name"], block["input"])
    if use := block.get("toolUse"):
        return _call(use["toolUseId"], use["name"], use["input"])
    if call := block.get("functionCall"):
        return _call(call["id"], call["name"], call["args"])
    if block.get("type") == "tool_result":
        return "result", block["tool_use_id"]
    if result := block.get("toolResult") or block.get("functionResponse"):
        return "result", result.get("toolUseId") or result["id"]
    return "reasoning" if block.get("type") == "thinking" else role, None


def _pieces(message):
    """Split a message into ("call", id), ("result", id), ("reasoning", None) or (role, None)."""
    match message:
        case {"type": "function_call"}:
            return [_call(message["call_id"], message["name"], message["arguments"])]
        case {"type": "function_call_output", "call_id": id} | {"tool_call_id": id}:
            return [("result", id)]
        case {"type": "reasoning"}:
            assert message.get("encrypted_content"), "reasoning that was not stored"
            return [("reasoning", None)]
    role = message["role"].replace("model", "assistant")
    blocks = message.get("content") or message.get("parts") or []
    blocks = [{"text": blocks}] if isinstance(blocks, str) else blocks
    calls = message.get("tool_calls") or []
    pieces = [_call(call["id"], **call["function"]) for call in calls]
    pieces += [_piece(block, role) for block in blocks]
    assert pieces, "an empty message"
    return pieces


def _check_history(request):
    """Check that calls and results pair up, and that the history ends on the user's side."""
    unanswered, last = set(), None
    for kind, id in (piece for message in history_of(request) for piece in _pieces(message)):
        assert last != "reasoning" or kind in ("assistant", "call"), "dangling reasoning"
        if kind == "call":
            assert not unanswered or last != "result", "a call without a result"
            unanswered.add(id)
        elif kind == "result":
            assert id in unanswered, "a result without a call"
            unanswered.remove(id)
        else:
            assert not unanswered or kind == "assistant", "a call without a result"
        last = kind
    assert not unanswered and last in ("user", "result"), "it does not end with the user"


def _check_schema(schema):
    if isinstance(schema, dict):
        pattern = schema.get("pattern")
        if isinstance(pattern, str):  # llama.cpp
            assert pattern.startswith("^") and pattern.endswith("$"), "an unanchored pattern"
        assert schema.get("type") != "array" or "items" in schema, "an array without items"
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else []:
        _check_schema(inner)


def check(request, size):
    """Raise AssertionError if a provider would refuse this request, which has `size` bytes."""
    assert size <= 20_000_000, "a request that is too large"  # Gemini's limit, the smallest.
    _check_history(request)
    for name, schema in tools_of(request).items():
        assert re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), "a tool's name"
        assert schema["type"] == "object", "a schema that is no object"
        assert not {"anyOf", "oneOf", "allOf"} & schema.keys(), "a choice at a schema's root"
        _check_schema(schema)
