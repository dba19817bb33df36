"""The two ways to talk to the agent: `sandboxd chat` and `sandboxd console`."""

import json
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sandboxd.cli import questions
from sandboxd.cli.printing import complain, plain, plain_lines, tell
from sandboxd.errors import ConnectionFailed, Invalid, NotFound, SandboxdError, Unauthorized
from sandboxd_agent.client import Client, Thread
from sandboxd_agent.records import Event, Request

app = typer.Typer()

_HELP = "/attach FILE..., /compact, /model [NAME], /clear, /fork, /quit. Ctrl-C stops a run."
_RESULT_LINES = 8


@app.command()
def chat(
    thread: Annotated[str | None, Argument(help="Without it, a new thread.")] = None,
    attach: Annotated[list[Path] | None, Option("--attach", "-a", help="A file to add.")] = None,
    agent: Annotated[str | None, Option(help="For a new thread.")] = None,
    project: Annotated[str | None, Option(help="For a new thread.")] = None,
) -> None:
    """Talk to the agent. A run goes on if you leave."""
    if sys.stdin.isatty():
        import readline  # noqa: F401  Line editing for `input`.
    for path in attach or []:
        path.stat()  # Before a thread is made for nothing.
    client = Client()
    first = client.thread(thread) if thread else client.create_thread(agent=agent, project=project)
    session = _Chat(client, first)
    for path in attach or []:
        session.thread.upload(path)
    with suppress(EOFError):
        session.converse()


@app.command()
def console() -> None:
    """Print a link that opens the console with the token in use."""
    client = Client()
    print(f"{client.url}/#token={client.token}")


class _Chat:
    def __init__(self, client: Client, thread: Thread) -> None:
        self._client = client
        self._enter(thread)

    def _enter(self, thread: Thread) -> None:
        self.thread, self._seen, self._streamed = thread, 0, ""
        events = thread.transcript(last=30)
        tell(f"Thread {thread.id}. {_HELP}")
        for event in events:
            self._show(event, replay=True)

    def converse(self) -> None:
        while True:
            try:
                self._watch()
                line = input("> ").strip()
                if line == "/quit":
                    return
                if line.startswith("/") and "/" not in line.split()[0][1:]:
                    self._command(*shlex.split(line))
                elif line:
                    self.thread.send(line)
            except (SandboxdError, OSError, ValueError) as error:
                complain(error)
                if isinstance(error, ConnectionFailed | Unauthorized):
                    raise typer.Exit(1) from None

    def _command(self, name: str, *words: str) -> None:
        thread = self.thread
        if name == "/attach" and words:
            for word in words:
                tell(f"Added {thread.upload(Path(word).expanduser()).path}.")
        elif name == "/compact":
            use = thread.compact()
            tell(
                f"The context has {use.system_and_tools + use.conversation} of {use.window} tokens."
            )
        elif name == "/model":
            info = thread.update(model=words[0]) if words else thread.info()
            offered = ", ".join(thread.models()) or "none"
            tell(f"Model: {info.settings.get('model', 'the default')}. On offer: {offered}.")
        elif name == "/clear":
            old = thread.info()
            self._enter(
                self._client.create_thread(agent=old.agent, project=old.project, **old.settings)
            )
        elif name == "/fork":
            self._enter(thread.fork())
        else:
            raise Invalid(f"The commands are {_HELP}")

    def _watch(self) -> None:
        """Until no run is active."""
        while True:
            try:
                active = self.thread.info().status in ("running", "waiting")
                end = self.thread.transcript(last=1)
                if not active and (not end or end[0].id == self._seen):
                    return
                for request in self.thread.requests() if end[0].id == self._seen else []:
                    self._settle(request)
                self._follow(None if active else end[0].id)
            except KeyboardInterrupt:
                self.thread.stop()

    def _follow(self, until: int | None) -> None:
        for event in self.thread.events(after=self._seen, live=True):
            self._show(event)
            ended = event.type == "run" and event.data["status"] != "running"
            if ended or event.type == "request" or (until and event.id == until):
                return

    def _settle(self, request: Request) -> None:
        with suppress(NotFound):  # Someone else has answered.
            if request.kind == "project":
                tell(f"Waiting for the thread {request.text}, which is working in this project.")
                return
            if request.kind == "question":
                print(plain_lines(request.text))
                self.thread.answer(request, text=input("? "))
                return
            for question in self._client.sandbox(self.thread.id).network.pending():
                if question.id == request.id:
                    questions.show(question)
            choice = questions.choose(f"Allow {plain(request.text)}? [y/n] ", "yes", "no")
            self.thread.answer(request, allow=choice == "yes")

    def _show(self, event: Event, replay: bool = False) -> None:
        self._seen, data = event.id or self._seen, event.data
        if event.type == "live" and data["kind"] == "text":
            if self._streamed and not data["offset"]:
                print("\n[again]")
            self._streamed = self._streamed[: data["offset"]] + data["text"]
            print(plain_lines(data["text"]), end="", flush=True)
        elif event.type == "live":
            self._streamed = "output"
            print(plain_lines(data["text"]), end="", flush=True)
        elif event.type == "message" and replay:
            print(f"> {plain_lines(data['text'])}")
        elif event.type == "reply":
            if data["text"]:
                print(plain_lines(data["text"].removeprefix(self._streamed)))
            for part in (part for part in data["parts"] if part["type"] == "call"):
                print(f"$ {plain(part['name'])} {_summary(part['arguments'])}")
        elif event.type == "result":
            lines = data["text"].splitlines()[-_RESULT_LINES:]
            lines = [line for line in lines if not self._streamed or line.startswith("[")]
            lines += [f"[{len(data['images'])} images]"] * bool(data["images"])
            print("".join(f"  {plain(line[:200])}\n" for line in lines), end="")
        elif event.type == "images_left_out":
            tell(f"For the model: {data['text']}")
        elif event.type == "tool_left_out":
            tell(f"This run goes on without {data['name']}. {data['text']}")
        elif event.type == "forked" and data.get("notice"):
            tell(data["notice"])
        elif event.type == "output":
            tell(f"In the Library: {data['name']} (sandboxd library get {data['id']} FILE).")
        elif event.type == "run" and data["status"] in ("timed_out", "failed", "stopped"):
            tell(f"The run ended ({data['status'].replace('_', ' ')}): {data['reason']}")
        if event.type in ("reply", "result"):
            self._streamed = ""


def _summary(arguments: str) -> str:
    with suppress(ValueError, AttributeError):
        arguments = " ".join(map(str, json.loads(arguments).values()))
    return plain(arguments[:300])
