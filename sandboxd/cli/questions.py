"""Commands that show and answer questions: requests by a sandbox to reach a host."""

import sys
import termios
from contextlib import suppress

import click

from sandboxd.client.sync import Network
from sandboxd.errors import Forbidden, Invalid, NotFound
from sandboxd.protocol.records import Question

from .arguments import DURATION, EVERYONE, JSON, ONLY_SANDBOX, network_of, parse_duration
from .network import print_grants
from .printing import escape, print_records, tell


@click.command(params=[ONLY_SANDBOX, JSON])
def questions(sandbox: str | None, as_json: bool) -> None:
    """List the hosts that sandboxes are waiting to be allowed."""
    pending, rows = network_of(sandbox).pending(), []
    for q in pending:
        host = f"{q.host}:{q.port}" + (" (international name)" if q.warning else "")
        rows.append((q.id, q.thread, host, q.asked_at, q.command))
    print_records(pending, as_json, "id, sandbox, host, asked, command", rows)


@click.command(params=[DURATION, EVERYONE, JSON])
@click.argument("id", help="The question's id, as `sandboxd questions` shows it.")
@click.argument("verdict", type=click.Choice(["allow", "deny"], case_sensitive=False))
def answer(id: str, verdict: str, seconds: float | None, everyone: bool, as_json: bool) -> None:
    """Allow or deny the host that one question asks about."""
    grant = network_of(None).answer(id, verdict == "allow", seconds=seconds, everyone=everyone)
    print_grants([grant], as_json)


@click.command(params=[ONLY_SANDBOX])
def approve(sandbox: str | None) -> None:
    """Answer questions as they come, until Ctrl-C."""
    network = network_of(sandbox)
    network.pending()  # A wrong token or address fails here, before we claim to wait.
    tell("Waiting for questions.")
    with suppress(EOFError):
        for event in network.watch():
            if event.type == "asked" and event.question in network.pending():
                show(event.question)
                _ask_and_answer(network, event.question)


def show(question: Question) -> None:
    """Print a question.

    The sandbox wrote the command's text, so it comes first and cannot pass for the later lines.
    """
    print(f"\nSandbox {question.thread} runs: {escape(question.command) or '(unknown)'}")
    print(f"It wants to reach {question.host}:{question.port}")
    if question.warning:
        print(f"Careful! {question.warning}")


def _prompt(text: str) -> str:
    """Read a line from the user, and return it in lower case."""
    if sys.stdin.isatty():  # Keys typed before the question was shown are no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    return input(text).strip().lower()


def choose(text: str, *choices: str) -> str:
    """Ask until one of the choices is typed, whole or by its first letter, and return it."""
    by_word = {word: choice for choice in choices for word in (choice, choice[0])}
    while (word := _prompt(text)) not in by_word:
        pass
    return by_word[word]


def _ask_and_answer(network: Network, question: Question) -> None:
    """Ask the user about one question until they skip it or the daemon accepts their answer."""
    choices = "Allow? [y]es, a time such as 15m, [e]veryone, [n]o, [s]kip: "
    while (word := _prompt(choices)) not in ("s", "skip"):
        is_time = word[:1].isdigit()
        if not is_time and word not in ("y", "yes", "n", "no", "e", "everyone"):
            continue
        allow, everyone = word not in ("n", "no"), word in ("e", "everyone")
        try:
            seconds = parse_duration(word) if is_time else None
            network.answer(question.id, allow, seconds=seconds, everyone=everyone)
            print("Allowed." if allow else "Denied.")
            return
        except NotFound:
            print("That question has been answered or withdrawn meanwhile.")
            return
        except (Invalid, Forbidden) as error:
            tell(error)
