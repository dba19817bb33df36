"""A scripted model on loopback. It speaks OpenAI's two wire formats and Anthropic's."""

import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

MODELS = ["openai-chat:gpt-4o", "openai:gpt-4o", "anthropic:claude-haiku-4-5"]


def with_model(server, **settings):
    url = f"http://127.0.0.1:{server.port}"
    env = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
    env |= dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "provider-secret")
    return {"env": env, "model": MODELS[0], "models": ",".join(MODELS), **settings}


@dataclass
class Step:
    text: str = ""
    calls: list = field(default_factory=list)
    status: int = 200
    fault: str = ""
    """Midway, the stream is `cut`, has an `error`, or must `hang` until `release` is set."""


def call(name, /, **arguments):
    return Step(calls=[(name, arguments)])


def run(command):
    return call("run_command", command=command)


class Script:
    def __init__(self):
        self.steps, self.requests, self.asides, self.complaints = deque(), [], [], []
        self.release, self.window = threading.Event(), 10**9
        self.otherwise = lambda _: Step("Done.")
        self.title = Step('{"title": "A fuller title", "summary": "In short.", "tags": ["demo"]}')

    def will(self, *steps):
        self.steps += [Step(step) if isinstance(step, str) else step for step in steps]

    @property
    def heard(self):
        """The latest request's history, as text."""
        return json.dumps(_history(self.requests[-1]), ensure_ascii=False)

    def answer(self, request):
        if len(json.dumps(request)) > 4 * self.window:
            return Step("prompt is too long: maximum context length exceeded", status=400)
        if request.get("tools"):
            self.requests.append(request)
            return self.steps.popleft() if self.steps else self.otherwise(request)
        self.asides.append(request)
        return self.title if "JSON alone" in json.dumps(request) else Step("Notes.")


def _history(request):
    return request.get("messages") or request["input"]


def _pieces(message):
    """As ("call", id), ("result", id) and (role, None), whatever the format."""
    if kind := {"function_call": "call", "function_call_output": "result"}.get(message.get("type")):
        return [(kind, message["call_id"])]
    if message["role"] == "tool":
        return [("result", message["tool_call_id"])]
    blocks = message.get("content") or []
    blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
    pieces = [("call", each["id"]) for each in message.get("tool_calls", [])]
    for block in blocks:
        assert block.get("text", "x").strip(), "empty text"
        kind = {"tool_use": "call", "tool_result": "result"}.get(block["type"], message["role"])
        pieces.append((kind, block.get("id") or block.get("tool_use_id")))
    assert pieces, "an empty message"
    return pieces


def _check(request):
    unanswered, last = set(), None
    for kind, id in (piece for message in _history(request) for piece in _pieces(message)):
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


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _chat(step, calls, tokens):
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
    yield chunk({}, "tool_calls" if calls else "stop", usage=usage)


def _responses(step, calls, tokens):
    response = {
        "id": "resp",
        "object": "response",
        "created_at": 1,
        "model": "gpt-4o",
        "output": [],
    }
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    for piece in _halves(step.text):
        place = {"item_id": "msg", "output_index": 0, "content_index": 0, "logprobs": []}
        yield {"type": "response.output_text.delta", "delta": piece, **place}
    for index, (id, name, arguments) in enumerate(calls, 1):
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        yield {
            "type": "response.output_item.added",
            "output_index": index,
            "item": item | {"arguments": arguments},
        }
    yield None
    usage = {"input_tokens": tokens, "output_tokens": 10, "total_tokens": tokens + 10}
    yield {
        "type": "response.completed",
        "response": response | {"status": "completed", "usage": usage},
    }


def _messages(step, calls, tokens):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
    usage = {"input_tokens": tokens, "output_tokens": 10}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    blocks = [({"type": "text", "text": ""}, "text_delta", "text", step.text)] * bool(step.text)
    for id, name, arguments in calls:
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((block, "input_json_delta", "partial_json", arguments))
    for index, (block, kind, key, text) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for piece in _halves(text):
            yield {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": kind, key: piece},
            }
        yield {"type": "content_block_stop", "index": index}
    yield None
    delta = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": delta, "usage": usage}
    yield {"type": "message_stop"}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        script, body = self.server.script, self.rfile.read(int(self.headers["Content-Length"]))
        try:
            _check(request := json.loads(body))
            step = script.answer(request)
        except AssertionError as complaint:
            script.complaints.append((str(complaint), request))
            step = Step(str(complaint), status=400)
        except ValueError:  # The agent was killed as it sent this.
            return
        self.send_response(step.status)
        self.send_header(
            "Content-Type", "text/event-stream" if step.status == 200 else "application/json"
        )
        self.send_header("Retry-After", "0")
        self.end_headers()
        if step.status != 200:
            code = "context_length_exceeded" if "too long" in step.text else None
            kind = "invalid_request_error" if step.status == 400 else "api_error"
            error = {"type": kind, "message": step.text, "code": code}
            self.wfile.write(json.dumps({"type": "error", "error": error}).encode())
            return
        calls = [
            (
                f"call_{len(script.requests)}_{n}",
                name,
                given if isinstance(given, str) else json.dumps(given),
            )
            for n, (name, given) in enumerate(step.calls)
        ]
        route = self.path.partition("?")[0].rpartition("/")[2]
        events = {"completions": _chat, "responses": _responses, "messages": _messages}[route]
        for event in events(step, calls, min(len(body) // 4, 20_000)):
            if event:
                self.send(event)
            elif step.fault == "hang":
                script.release.wait()
            elif step.fault:
                if step.fault == "error":
                    self.send(
                        {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
                    )
                return

    def send(self, event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
