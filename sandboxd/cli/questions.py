"""Commands that show and answer the questions that sandboxes raise."""

import sys
import termios
from contextlib import suppress
from typing import Annotated, Literal

import typer
from typer import Argument

from sandboxd.client.sync import Network
from sandboxd.errors import Forbidden, Invalid, NotFound
from sandboxd.protocol.records import Question

from .arguments import Json, Lasting, ThreadFilter, network_of, parse_duration
from .network import Everyone, print_grants
from .printing import plain, print_records, tell

app = typer.Typer()


@app.command()
def questions(thread: ThreadFilter = None, as_json: Json = False) -> None:
    """List the questions that wait for an answer."""
    print_records(
        network_of(thread).pending(),
        as_json,
        id=lambda q: q.id,
        thread=lambda q: q.thread,
        host=lambda q: f"{q.host}:{q.port}" + " (international name)" * bool(q.warning),
        asked=lambda q: q.asked_at,
        command=lambda q: q.command,
    )


@app.command()
def answer(
    id: Annotated[str, Argument(help="As `sandboxd questions` shows it.")],
    verdict: Annotated[Literal["allow", "deny"], Argument(case_sensitive=False)],
    seconds: Lasting = None,
    everyone: Everyone = False,
    as_json: Json = False,
) -> None:
    """Answer one question."""
    grant = network_of(None).answer(id, verdict == "allow", seconds=seconds, everyone=everyone)
    print_grants([grant], as_json)


@app.command()
def approve(thread: ThreadFilter = None) -> None:
    """Answer questions as they come, until Ctrl-C."""
    network = network_of(thread)
    network.pending()  # A wrong token or address fails here, before we claim to wait.
    tell("Waiting for questions.")
    with suppress(EOFError):
        for event in network.watch():
            if event.type == "asked" and event.question in network.pending():
                show(event.question)
                _settle(network, event.question)


def show(question: Question) -> None:
    """The command is the sandbox's text, so it comes first and cannot pass for what follows."""
    print(f"\nThread {question.thread} runs: {plain(question.command) or '(unknown)'}")
    print(f"It wants to reach {question.host}:{question.port}")
    if question.warning:
        print(f"Careful! {question.warning}")


def prompt(text: str) -> str:
    if sys.stdin.isatty():  # Keys typed before the question was shown are no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    return input(text).strip().lower()


def choose(text: str, *choices: str) -> str:
    """Asks until one is typed, whole or by its first letter."""
    by_word = {word: choice for choice in choices for word in (choice, choice[0])}
    while (word := prompt(text)) not in by_word:
        pass
    return by_word[word]


def _settle(network: Network, question: Question) -> None:
    choices = "Allow? [y]es, a time such as 15m, [e]veryone, [n]o, [s]kip: "
    while (word := prompt(choices)) not in ("s", "skip"):
        if not (word in ("y", "yes", "n", "no", "e", "everyone") or word[:1].isdigit()):
            continue
        try:
            everyone, refused = word in ("e", "everyone"), word in ("n", "no")
            lasting = everyone or refused or word in ("y", "yes")
            seconds = None if lasting else parse_duration(word)
            network.answer(question.id, not refused, seconds=seconds, everyone=everyone)
            print("Denied." if refused else "Allowed.")
            return
        except NotFound:
            print("It has been settled meanwhile.")
            return
        except (Invalid, Forbidden) as error:
            tell(error)
