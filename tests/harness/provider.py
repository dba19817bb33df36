"""A scripted model on loopback. It speaks each provider's wire format, and is as strict."""

import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from . import formats
from .strictness import check, history_of, tools_of

MODELS = ["openai-chat:gpt-4o", "openai:gpt-4o", "anthropic:claude-haiku-4-5"]
_ROUTES = {
    "/chat/completions": formats.chat,
    "/responses": formats.responses,
    "/messages": formats.anthropic,
    ":streamGenerateContent": formats.gemini,
    "/converse-stream": formats.bedrock,
}


def with_model(server, **settings):
    url = f"http://127.0.0.1:{server.port}"
    env = dict.fromkeys(["OPENAI_BASE_URL", "OLLAMA_BASE_URL"], f"{url}/v1")
    env |= dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL"], url)
    keys = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "MISTRAL_API_KEY"]
    env |= dict.fromkeys([*keys, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "provider-secret")
    env |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    return {"env": env, "model": MODELS[0], "models": ",".join(MODELS), **settings}


@dataclass
class Step:
    text: str = ""
    calls: list = field(default_factory=list)
    status: int = 200
    fault: str = ""
    """Midway, the stream is `cut`, has an `error`, or must `hang` until `release` is set."""
    ending: str = ""
    """The reply is `cut` at the limit on output, or is a `refusal`."""
    thinks: bool = False
    signature: str = "signed"
    details: dict = field(default_factory=dict)
    """More members for Anthropic's message."""
    tokens: int | None = None
    """The request's size, as the server reports it."""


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
        self.summary = lambda _: Step("Notes.")
        self.objection, self.objections = lambda _: None, 0
        """For one server's own rules: takes a request, and gives an error's step or None."""
        self.pages = {}
        """What a self-hosted server tells of itself, by path."""

    def will(self, *steps):
        self.steps += [Step(step) if isinstance(step, str) else step for step in steps]

    @property
    def heard(self):
        """The latest request's history, as text."""
        return json.dumps(history_of(self.requests[-1]), ensure_ascii=False)

    @property
    def offered(self):
        """The latest request's tools: their schemas by name."""
        return tools_of(self.requests[-1])

    def answer(self, request):
        if len(json.dumps(request)) > 4 * self.window:
            return Step("prompt is too long: maximum context length exceeded", status=400)
        if objection := self.objection(request):
            self.objections += 1
            return objection
        if tools_of(request):
            self.requests.append(request)
            return self.steps.popleft() if self.steps else self.otherwise(request)
        self.asides.append(request)
        return self.title if "JSON alone" in json.dumps(request) else self.summary(request)


class Provider(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.script.pages.get(self.path.partition("?")[0])
        self.begin(200 if page else 404, "application/json")
        self.wfile.write(json.dumps(page).encode())

    def do_POST(self):
        script, body = self.server.script, self.rfile.read(int(self.headers["Content-Length"]))
        path = self.path.partition("?")[0]
        if not (format := next((f for end, f in _ROUTES.items() if path.endswith(end)), None)):
            return self.do_GET()
        try:
            request = json.loads(body)
        except ValueError:  # The agent was killed as it sent this.
            return None
        try:
            check(request, len(body))
            step = script.answer(request)
        except (AssertionError, ValueError) as complaint:
            script.complaints.append((str(complaint), str(request)[:10_000]))
            step = Step(str(complaint), status=400)
        if step.status != 200:
            return self.fail(step)
        return self.stream(format, step, step.tokens or min(len(body) // 4, 20_000))

    def begin(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Retry-After", "0")
        self.end_headers()

    def fail(self, step):
        self.begin(step.status, "application/json")
        code = "context_length_exceeded" if "too long" in step.text else None
        kind = "invalid_request_error" if step.status == 400 else "api_error"
        error = {"type": kind, "message": step.text, "code": code}
        self.wfile.write(
            json.dumps({"type": "error", "error": error, "message": step.text}).encode()
        )

    def stream(self, format, step, tokens):
        script = self.server.script
        encode = formats.as_aws_event if format is formats.bedrock else formats.as_server_sent_event
        self.begin(200, "text/event-stream")
        calls = [
            (
                f"call_{len(script.requests)}_{n}",
                name,
                given if isinstance(given, str) else json.dumps(given),
            )
            for n, (name, given) in enumerate(step.calls)
        ]
        for event in format(step, calls, tokens):
            if event:
                self.wfile.write(encode(event))
            elif step.fault == "hang":
                script.release.wait()
            elif step.fault:
                if step.fault == "error":
                    error = {"type": "overloaded_error", "message": "Busy"}
                    self.wfile.write(encode({"type": "error", "error": error}))
                return

    def log_message(self, *_):
        pass
