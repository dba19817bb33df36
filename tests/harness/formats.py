"""Turns a scripted reply into the events that each model provider would stream.

Each format takes the Step, its tool calls as (id, name, arguments in JSON), and the number of input
tokens to report. It yields events, and None at the place where a scripted fault may come.
"""

import json
import struct
import zlib


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _ending(step, calls, /, **names):
    """Return the provider's word for why the reply ended, picked from `names`."""
    return names[step.ending or ("calls" if calls else "stop")]


def chat(step, calls, tokens):
    """Yield the events of OpenAI's chat completions, which Mistral and self-hosted servers use."""

    def chunk(delta, finish=None, **more):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o"}
        return head | {"choices": choices, **more}

    yield from (chunk({"content": piece}) for piece in _halves(step.text))
    for index, (id, name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments}
        yield chunk(
            {"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]}
        )
    yield None
    usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
    names = {"calls": "tool_calls", "stop": "stop", "cut": "length", "refusal": "content_filter"}
    yield chunk({}, _ending(step, calls, **names), usage=usage)


def responses(step, calls, tokens):
    """Yield the events of OpenAI's Responses API."""
    response = {"id": "resp", "object": "response", "created_at": 1, "model": "gpt-4o"}
    response["output"] = []
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    for piece in _halves(step.text):
        place = {"item_id": "msg", "output_index": 0, "content_index": 0, "logprobs": []}
        yield {"type": "response.output_text.delta", "delta": piece, **place}
    if step.thinks:
        item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
        for state in ("added", "done"):
            yield {"type": f"response.output_item.{state}", "output_index": 1, "item": item}
    for index, (id, name, arguments) in enumerate(calls, 2):
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        yield {
            "type": "response.output_item.added",
            "output_index": index,
            "item": item | {"arguments": arguments},
        }
    yield None
    response["usage"] = {"input_tokens": tokens, "output_tokens": 10, "total_tokens": tokens + 10}
    if step.ending:
        reason = {"cut": "max_output_tokens", "refusal": "content_filter"}[step.ending]
        response["incomplete_details"] = {"reason": reason}
    status = "incomplete" if step.ending else "completed"
    yield {"type": f"response.{status}", "response": response | {"status": status}}


def anthropic(step, calls, tokens):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
    usage = {"input_tokens": tokens, "output_tokens": 10}
    yield {
        "type": "message_start",
        "message": message | step.details | {"content": [], "usage": usage},
    }
    blocks = []
    if step.thinks:
        block = {"type": "thinking", "thinking": "", "signature": step.signature}
        blocks.append((block, "thinking_delta", "thinking", "Hmm."))
    if step.text:
        blocks.append(({"type": "text", "text": ""}, "text_delta", "text", step.text))
    for id, name, arguments in calls:
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((block, "input_json_delta", "partial_json", arguments))
    for index, (block, kind, key, text) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for piece in _halves(text):
            delta = {"type": kind, key: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield None
    names = {"calls": "tool_use", "stop": "end_turn", "cut": "max_tokens", "refusal": "refusal"}
    delta = {"stop_reason": _ending(step, calls, **names)}
    yield {"type": "message_delta", "delta": delta, "usage": usage}
    yield {"type": "message_stop"}


def gemini(step, calls, tokens):
    def chunk(parts, **more):
        usage = {"promptTokenCount": tokens, "candidatesTokenCount": 10}
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return {"candidates": [candidate], "usageMetadata": usage}

    yield from (chunk([{"text": piece}]) for piece in _halves(step.text))
    for id, name, arguments in calls:
        call = {"id": id, "name": name, "args": json.loads(arguments)}
        yield chunk([{"functionCall": call, "thoughtSignature": "c2lnbmVk"}])
    yield None
    names = {"calls": "STOP", "stop": "STOP", "cut": "MAX_TOKENS", "refusal": "SAFETY"}
    yield chunk([], finishReason=_ending(step, calls, **names))


def bedrock(step, calls, tokens):
    """Yield the events of Bedrock's Converse API."""
    yield {"messageStart": {"role": "assistant"}}
    for piece in _halves(step.text):
        yield {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": piece}}}
    for index, (id, name, arguments) in enumerate(calls, 1):
        place = {"contentBlockIndex": index}
        yield {"contentBlockStart": place | {"start": {"toolUse": {"toolUseId": id, "name": name}}}}
        yield {"contentBlockDelta": place | {"delta": {"toolUse": {"input": arguments}}}}
        yield {"contentBlockStop": place}
    yield None
    names = {"calls": "tool_use", "stop": "end_turn", "cut": "max_tokens"}
    yield {"messageStop": {"stopReason": _ending(step, calls, refusal="content_filtered", **names)}}
    usage = {"inputTokens": tokens, "outputTokens": 10, "totalTokens": tokens + 10}
    yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}


def as_server_sent_event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def as_aws_event(event):
    """Return a frame of AWS's event stream: two lengths, headers, a payload and two checksums."""
    name, body = next(iter(event.items()))
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key, 7, len(value)) + value
        for key, value in ((b":message-type", b"event"), (b":event-type", name.encode()))
    )
    payload = json.dumps(body).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
