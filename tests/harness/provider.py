"""A scripted model on loopback. It speaks each provider's format, and refuses what they do."""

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
    """Return arguments for a Daemon whose every model provider is `server`, with `settings`."""
    url = f"http://127.0.0.1:{server.port}"
    env = dict.fromkeys(["OPENAI_BASE_URL", "OLLAMA_BASE_URL"], f"{url}/v1")
    env |= dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL"], url)
    keys = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "MISTRAL_API_KEY"]
    env |= dict.fromkeys([*keys, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "provider-secret")
    env |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    return {"env": env, "model": MODELS[0], "models": ",".join(MODELS), **settings}


@dataclass
class Step:
    """One reply of the scripted model.

    `calls` are its tool calls, as (name, arguments). With a `status` other than 200 the reply is an
    HTTP error, and `text` is the error's message.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    status: int = 200
    fault: str = ""
    """What goes wrong midway: the stream is "cut", has an "error", or will "hang" until release."""
    ending: str = ""
    """Why the reply ends, if not normally: it is "cut" at the output limit, or is a "refusal"."""
    thinks: bool = False
    signature: str = "signed"
    details: dict = field(default_factory=dict)
    """Extra fields for the message in Anthropic's format."""
    tokens: int | None = None
    """The number of input tokens to report. None estimates it from the request's size."""


def call(name, /, **arguments):
    """Return a step in which the model calls the tool `name`."""
    return Step(calls=[(name, arguments)])


def run(command):
    """Return a step in which the model runs a shell command."""
    return call("run_command", command=command)


class Script:
    """What the model will reply, and what it has been sent.

    A request that offers tools is the agent's turn: it is kept in `requests`, and gets the next of
    `steps`, or else `otherwise(request)`. A request without tools asks for a `title` or a
    `summary`, and is kept in `asides`. `complaints` has the requests that a real provider would
    refuse. `window` is the context window, in tokens of four characters.
    """

    def __init__(self):
        self.steps, self.requests, self.asides, self.complaints = deque(), [], [], []
        self.release, self.window = threading.Event(), 10**9
        self.otherwise = lambda _: Step("Done.")
        self.title = Step('{"title": "A fuller title", "summary": "In short.", "tags": ["demo"]}')
        self.summary = lambda _: Step("Notes.")
        self.objection, self.objections = lambda _: None, 0
        """`objection(request)` may return an error's step, to play a server with its own rules."""
        self.pages = {}
        """The JSON pages in which a self-hosted server describes itself, by URL path."""

    def will(self, *steps):
        """Queue replies. A string stands for a reply with that text."""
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
        """Record a request, and return the step that answers it."""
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
    """Answers requests from the server's `script`, in the format that the URL's path names."""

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
