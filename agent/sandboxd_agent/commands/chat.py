"""The two ways to talk to the agent: `sandboxd chat` and `sandboxd console`."""

import json
import shlex
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click

from sandboxd.cli import questions
from sandboxd.cli.arguments import PATH
from sandboxd.cli.printing import complain, escape, escape_lines, tell
from sandboxd.errors import ConnectionFailed, Invalid, NotFound, SandboxdError, Unauthorized
from sandboxd.toolkit.text import as_last_drawn, as_plain_lines
from sandboxd_agent.client import Client, Thread
from sandboxd_agent.records import Event, Request

_HELP = "/attach FILE..., /compact, /model [NAME], /clear, /fork, /quit. Ctrl-C stops a run."
_RESULT_LINES = 8
"""How many of the last lines of a tool's result are shown."""
_REMEMBERED_OUTPUT = 64 * 1024


@click.command()
@click.argument("thread", required=False, help="The thread to continue. [default: a new one]")
@click.option("--attach", "-a", type=PATH, multiple=True, help="A file to add as a source.")
@click.option("--agent", help="The agent that a new thread gets.")
@click.option("--project", help="The project that a new thread joins.")
def chat(
    thread: str | None, attach: tuple[Path, ...], agent: str | None, project: str | None
) -> None:
    """Talk to the agent in this terminal. A run goes on if you leave."""
    if sys.stdin.isatty():
        import readline  # noqa: F401  Importing it gives `input` line editing.
    for path in attach:
        path.stat()  # A missing file fails here, before a thread is made for it.
    client = Client()
    first = client.thread(thread) if thread else client.create_thread(agent=agent, project=project)
    session = _Chat(client, first)
    for path in attach:
        first.upload(path)
    with suppress(EOFError):
        session.converse()


@click.command()
def console() -> None:
    """Print a link that opens the web console with your token."""
    client = Client()
    print(f"{client.url}/#token={client.token}")


class _Chat:
    """A conversation in the terminal. `/clear` and `/fork` move it to another thread."""

    def __init__(self, client: Client, thread: Thread) -> None:
        self._client = client
        self._enter(thread)

    def _enter(self, thread: Thread) -> None:
        """Make this the current thread, and print the end of its transcript."""
        self._thread = thread
        self._last_event = 0
        self._printed_reply = ""
        """As much of the model's current reply as has been printed while it was being written."""
        self._printed_output = ""
        """The end of what was printed of the current command's output while the command ran."""
        events = thread.transcript(last=30)
        tell(f"Thread {thread.id}. {_HELP}")
        for event in events:
            self._show(event, replay=True)

    def converse(self) -> None:
        """Read lines and show what the agent does, until `/quit` or the end of input."""
        while True:
            try:
                self._show_until_idle()
                line = input("> ").strip()
                if line == "/quit":
                    return
                if line.startswith("/") and "/" not in line.split()[0][1:]:  # Not a /file/path.
                    self._run_slash_command(*shlex.split(line))
                elif line:
                    self._thread.send(line)
            except (SandboxdError, OSError, ValueError) as error:
                complain(error)
                if isinstance(error, ConnectionFailed | Unauthorized):
                    sys.exit(1)

    def _run_slash_command(self, name: str, *words: str) -> None:
        thread = self._thread
        if name == "/attach" and words:
            for word in words:
                tell(f"Added {thread.upload(Path(word).expanduser()).path}.")
        elif name == "/compact":
            use = thread.compact()
            used = use.system_and_tools + use.conversation
            tell(f"The context has {used} of {use.window} tokens.")
        elif name == "/model":
            info = thread.update(model=words[0]) if words else thread.info()
            offered = ", ".join(thread.models()) or "none"
            tell(f"Model: {info.settings.get('model', 'the default')}. On offer: {offered}.")
        elif name == "/clear":
            old = thread.info()
            new = self._client.create_thread(agent=old.agent, project=old.project, **old.settings)
            self._enter(new)
        elif name == "/fork":
            self._enter(thread.fork())
        else:
            raise Invalid(f"The commands are {_HELP}")

    def _show_until_idle(self) -> None:
        """Show events and answer requests until no run is active. Ctrl-C stops the run."""
        while True:
            try:
                active = self._thread.info().status in ("running", "waiting")
                end = self._thread.transcript(last=1)
                if not active and (not end or end[0].id == self._last_event):
                    return
                if end[0].id == self._last_event:
                    for request in self._thread.requests():
                        self._answer(request)
                self._follow(None if active else end[0].id)
            except KeyboardInterrupt:
                self._thread.stop()

    def _follow(self, until: int | None) -> None:
        """Show events until a run ends, a request comes, or the event with the id `until`."""
        for event in self._thread.events(after=self._last_event, live=True):
            self._show(event)
            ended = event.type == "run" and event.data["status"] != "running"
            if ended or event.type == "request" or (until and event.id == until):
                return

    def _answer(self, request: Request) -> None:
        """Show what a run is waiting for, and pass on the user's answer if it needs one."""
        with suppress(NotFound):  # Someone else has answered.
            if request.kind == "project":
                tell(f"Waiting for the thread {request.text}, which is working in this project.")
                return
            if request.kind == "question":
                print(escape_lines(request.text))
                self._thread.answer(request, text=input("? "))
                return
            for question in self._client.sandbox(self._thread.id).network.pending():
                if question.id == request.id:
                    questions.show(question)
            choice = questions.choose(f"Allow {escape(request.text)}? [y/n] ", "yes", "no")
            self._thread.answer(request, allow=choice == "yes")

    def _show(self, event: Event, replay: bool = False) -> None:
        """Print an event. The user's own messages are printed only in a `replay` of old events."""
        self._last_event = event.id or self._last_event
        data = event.data
        if event.type == "live" and data["kind"] == "text":
            if self._printed_reply and not data["offset"]:
                print("\n[The reply starts again.]")
            self._printed_reply = self._printed_reply[: data["offset"]] + data["text"]
            print(escape_lines(data["text"]), end="", flush=True)
        elif event.type == "live":
            self._printed_output = (self._printed_output + data["text"])[-_REMEMBERED_OUTPUT:]
            print(escape_lines(as_plain_lines(data["text"])), end="", flush=True)
        elif event.type == "message" and replay:
            print(f"> {escape_lines(data['text'])}")
        elif event.type == "reply":
            if data["text"]:
                print(escape_lines(data["text"].removeprefix(self._printed_reply)))
            for part in data["parts"]:
                if part["type"] == "call":
                    print(f"$ {escape(part['name'])} {_one_line(part['arguments'])}")
        elif event.type == "result":
            lines = _unseen_end(data["text"], self._printed_output)
            if data["images"]:
                lines.append(f"[{len(data['images'])} images]")
            print("".join(f"  {_shortened(line)}\n" for line in lines), end="")
        elif event.type == "images_left_out":
            tell(f"The model was told: {data['text']}")
        elif event.type == "tool_left_out":
            tell(f"This run goes on without {data['name']}. {data['text']}")
        elif event.type == "forked" and data.get("notice"):
            tell(data["notice"])
        elif event.type == "output":
            tell(f"In the Library: {data['name']} (sandboxd library get {data['id']} FILE).")
        elif event.type == "run" and data["status"] in ("timed_out", "failed", "stopped"):
            tell(f"The run ended ({data['status'].replace('_', ' ')}): {data['reason']}")
        if event.type in ("reply", "result"):
            self._printed_reply, self._printed_output = "", ""


def _unseen_end(result: str, printed: str) -> list[str]:
    """Return those of a result's last lines that were not `printed` while its command ran.

    Each printed line accounts for one equal line, so a repeat that came late is still returned.
    A first line says so if earlier ones are left out.
    """
    lines = result.splitlines()
    seen = Counter(as_last_drawn(printed).splitlines())  # A result has no colours or redraws.
    earlier = Counter(lines[:-_RESULT_LINES])
    unseen = ["[Earlier lines are in the transcript.]"] if earlier - seen else []
    seen -= earlier
    for line in lines[-_RESULT_LINES:]:
        seen[line] -= 1
        if seen[line] < 0:
            unseen.append(line)
    return unseen


def _shortened(text: str) -> str:
    """Return the text as one safe line, which ends in "..." if it had to be cut."""
    return escape(text if len(text) <= 300 else text[:300] + "...")


def _one_line(arguments: str) -> str:
    """Return the values in a tool call's JSON arguments as one short line."""
    with suppress(ValueError, AttributeError):
        arguments = " ".join(map(str, json.loads(arguments).values()))
    return _shortened(arguments)
