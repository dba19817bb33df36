"""Commands about grants and the audit log."""

from typing import Annotated

import typer
from typer import Argument, Option

from sandboxd.client import Client
from sandboxd.client.sync import Network
from sandboxd.errors import Invalid, NotFound
from sandboxd.protocol.records import Grant, LogEntry

from .arguments import Json, Lasting, ThreadFilter, network_of
from .printing import cell, print_json, print_records, tell

app = typer.Typer()

Words = Annotated[
    list[str],
    Argument(metavar="THREAD HOST...", help="A host is a.example, *.example.org or a.example:22."),
]
Everyone = Annotated[bool, Option("--everyone", help="For all threads, so give no THREAD.")]


def _split(words: list[str], everyone: bool) -> tuple[Network, list[str]]:
    if everyone:
        return Client().network, words
    if len(words) < 2:
        raise Invalid("Give a thread and then the hosts, or --everyone and the hosts.")
    return network_of(words[0]), words[1:]


def print_grants(grants: list[Grant], as_json: bool) -> None:
    print_records(
        grants,
        as_json,
        host=lambda g: g.host,
        answer=lambda g: "allowed" if g.allowed else "denied",
        by=lambda g: g.by,
        since=lambda g: g.created_at,
        until=lambda g: g.expires_at,
    )


@app.command()
def allow(
    words: Words, seconds: Lasting = None, everyone: Everyone = False, as_json: Json = False
) -> None:
    """Let a thread reach these hosts. Without a port, that means 80 and 443."""
    network, hosts = _split(words, everyone)
    if not everyone:
        try:
            network.grants()
        except NotFound:
            tell(f"Making a sandbox for the new thread {words[0]!r}.")
    print_grants([network.allow(host, seconds=seconds) for host in hosts], as_json)


@app.command()
def revoke(words: Words, everyone: Everyone = False) -> None:
    """Take grants or denials back, and close the connections that relied on them."""
    network, hosts = _split(words, everyone)
    for host in hosts:
        network.revoke(host)


@app.command()
def grants(
    thread: Annotated[str | None, Argument(help="Without it, those for everyone.")] = None,
    as_json: Json = False,
) -> None:
    """List grants."""
    print_grants(network_of(thread).grants(), as_json)


@app.command()
def log(
    thread: ThreadFilter = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on as entries come.")] = False,
    limit: Annotated[int, Option("--limit", "-n", help="How many of the latest.")] = 50,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each.")] = False,
) -> None:
    """Show the decisions about connections."""
    network, show = network_of(thread), print_json if as_json else _print_entry
    entries = network.log(limit)
    for entry in entries:
        show(entry)
    if follow:
        for entry in network.follow_log(entries[-1].id if entries else 0):
            show(entry)


def _print_entry(entry: LogEntry) -> None:
    words = [entry.at, entry.thread, f"{entry.verdict:7}"]
    words += [f"{entry.host}:{entry.port}" if entry.port else entry.host, entry.rule]
    words += [f"by {entry.by}"] * bool(entry.by) + [f"{entry.count} times"] * (entry.count > 1)
    if entry.duration is not None:
        words.append(f"{entry.sent} B out, {entry.received} B in, {entry.duration:.2f} s")
    print("  ".join(map(cell, words)), flush=True)
