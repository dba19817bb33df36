"""Commands about grants, the audit log, and links to a sandbox's ports."""

import click

from sandboxd.client import Client
from sandboxd.client.sync import Network
from sandboxd.errors import Invalid, NotFound
from sandboxd.protocol.records import Grant, LogEntry

from .arguments import DURATION, EVERYONE, JSON, ONLY_SANDBOX, PORT, SANDBOX, network_of
from .printing import format_value, print_json, print_records, tell

_SANDBOX_AND_HOSTS = click.Argument(
    ["words"],
    nargs=-1,
    required=True,
    metavar="SANDBOX HOST...",
    help="Hosts such as a.example, *.example.org or a.example:22. With --everyone, no SANDBOX.",
)


def _network_and_hosts(words: tuple[str, ...], everyone: bool) -> tuple[Network, tuple[str, ...]]:
    if everyone:
        return Client().network, words
    if len(words) < 2:
        raise Invalid("Give a sandbox and then the hosts, or --everyone and the hosts.")
    return network_of(words[0]), words[1:]


def print_grants(grants: list[Grant], as_json: bool) -> None:
    answers = {True: "allowed", False: "denied"}
    rows = [(g.host, answers[g.allowed], g.by, g.created_at, g.expires_at) for g in grants]
    print_records(grants, as_json, "host, answer, by, since, until", rows)


@click.command(params=[_SANDBOX_AND_HOSTS, DURATION, EVERYONE, JSON])
def allow(words: tuple[str, ...], seconds: float | None, everyone: bool, as_json: bool) -> None:
    """Let a sandbox reach these hosts. A host without a port means ports 80 and 443."""
    network, hosts = _network_and_hosts(words, everyone)
    if not everyone:
        try:
            network.grants()
        except NotFound:
            tell(f"Making the new sandbox {words[0]!r}.")
    print_grants([network.allow(host, seconds=seconds) for host in hosts], as_json)


@click.command(params=[_SANDBOX_AND_HOSTS, EVERYONE])
def revoke(words: tuple[str, ...], everyone: bool) -> None:
    """Take grants or denials back. This closes the connections that relied on them."""
    network, hosts = _network_and_hosts(words, everyone)
    for host in hosts:
        network.revoke(host)


@click.command(params=[JSON])
@click.argument("sandbox", required=False, help="Without it, the grants for everyone are listed.")
def grants(sandbox: str | None, as_json: bool) -> None:
    """List the hosts that people have allowed or denied."""
    print_grants(network_of(sandbox).grants(), as_json)


@click.command(params=[ONLY_SANDBOX])
@click.option("--follow", "-f", is_flag=True, help="Keep printing entries as they come.")
@click.option("--limit", "-n", default=50, show_default=True, help="How many entries to show.")
@click.option("--json", "as_json", is_flag=True, help="Print each entry as a line of JSON.")
def log(sandbox: str | None, follow: bool, limit: int, as_json: bool) -> None:
    """Show the latest decisions about connections."""
    network = network_of(sandbox)
    show = print_json if as_json else _print_entry
    entries = network.log(limit)
    for entry in entries:
        show(entry)
    if follow:
        for entry in network.follow_log(entries[-1].id if entries else 0):
            show(entry)


def _print_entry(entry: LogEntry) -> None:
    target = f"{entry.host}:{entry.port}" if entry.port else entry.host
    words = [entry.at, entry.thread, f"{entry.verdict:7}", target, entry.rule]
    if entry.by:
        words.append(f"by {entry.by}")
    if entry.count > 1:
        words.append(f"{entry.count} times")
    if entry.duration is not None:
        words.append(f"{entry.sent} B out, {entry.received} B in, {entry.duration:.2f} s")
    print("  ".join(map(format_value, words)), flush=True)


@click.command(params=[SANDBOX, PORT, DURATION, JSON])
@click.option("--revoke", is_flag=True, help="End the port's links instead.")
def preview(sandbox: str, port: int, seconds: float | None, revoke: bool, as_json: bool) -> None:
    """Print a link that opens a sandbox's port in a browser. It lasts an hour by default."""
    box = Client().sandbox(sandbox)
    if revoke:
        box.revoke_previews(port)
        return
    link = box.preview(port, seconds=3600 if seconds is None else seconds)
    if as_json:
        print_json(link)
    else:
        print(link.url)
