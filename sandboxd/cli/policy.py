"""`sandboxd policy`."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from sandboxd.client import Client, Sandbox
from sandboxd.config.files import is_toml
from sandboxd.errors import Conflict, ConnectionFailed, Invalid
from sandboxd.protocol.records import check_id

from . import questions, running
from .arguments import JSON, ONLY_SANDBOX, PATH, ROOT, SANDBOX, network_of
from .command_line import COMMAND, ENV, ProgramCommand, Words, command_of
from .printing import escape, print_json, print_records, tell
from .sandboxes import print_sandboxes

_CHOICES = "Allow? [y]es, [n]o (left out of the bundle), [d]eny (on every port, for good): "


@click.group("policy")
def group() -> None:
    """Check, explain, choose and learn network policies."""


@group.command()
@click.argument("path", type=PATH, required=False)
def check(path: Path | None) -> None:
    """Report each broken policy and bundle, with its line.

    PATH is a policy directory or a file in one, by default the daemon's. This needs no daemon.
    """
    from sandboxd.egress.approvals.policies import PolicySet

    path = (path or _daemons_directory()).absolute()
    path.stat()
    if path.is_dir():
        reading = PolicySet(path)
        reading.require_good()
        print(f"{len(reading.policies)} policies and {len(reading.bundles)} bundles are good.")
        return
    if not is_toml(path):
        raise Invalid(f"{path} would be ignored: a policy's file is named NAME.toml.")
    reading = PolicySet(path.parent.parent if path.parent.name == "bundles" else path.parent)
    if problem := reading.problems.get(path):
        raise Invalid(problem)
    print(f"{escape(path)} is good.")


def _daemons_directory() -> Path:
    """Return the running daemon's policy directory, or the one that the settings name."""
    from sandboxd.config.settings import load

    with suppress(ConnectionFailed):
        return next(Path(f.path).parent for f in Client().policies.list() if f.name == "default")
    return load().policy_directory


@group.command(params=[JSON])
def ls(as_json: bool) -> None:
    """List the daemon's policies and bundles."""
    client = Client()
    files = client.policies.list() + client.bundles.list()
    rows = [(file.name, file.path, file.problem) for file in files]
    print_records(files, as_json, "name, file, problem", rows)


@group.command(params=[ONLY_SANDBOX, JSON])
@click.argument("host", help="HOST or HOST:PORT. The default port is 443.")
@click.option("--policy", help="Explain it for a new sandbox that has this policy.")
def explain(host: str, sandbox: str | None, policy: str | None, as_json: bool) -> None:
    """Name the rule that decides whether a host can be reached."""
    found = network_of(sandbox).explain(host, policy=policy)
    if as_json:
        print_json(found)
        return
    print(f"{found.host}:{found.port} under the policy {escape(found.policy)}: {found.verdict}")
    print(f"because: {escape(found.rule)}" + (f", by {found.by}" if found.by else ""))
    if found.address:
        print(f"address: {found.address}, from [hosts]")


@group.command(params=[SANDBOX, JSON])
@click.argument("name", help="The policy's name.")
def use(sandbox: str, name: str, as_json: bool) -> None:
    """Put a sandbox under another policy. Only an admin can choose a looser one."""
    print_sandboxes([Client().sandbox(sandbox).use_policy(name)], as_json)


@group.command(cls=ProgramCommand, params=[click.Argument(["name"]), COMMAND, ENV, ROOT])
@click.option("--policy", default="default", help="The policy whose denials and [hosts] apply.")
@click.option("--replace", is_flag=True, help="Replace an existing bundle of that name.")
def learn(name: str, command: Words, policy: str, replace: bool, **options: Any) -> None:
    """Find out which hosts a command needs, and save them as the bundle NAME.

    The command runs in a throw-away sandbox, and you are asked about each host. For example:

    sandboxd policy learn pip -- pip install requests
    """
    from concurrent.futures import ThreadPoolExecutor

    client, name = Client(), check_id(name, "name").lower()
    version = next((file.version for file in client.bundles.list() if file.name == name), None)
    if version and not replace:
        raise Conflict(f"There is a bundle {name!r} already. Add --replace to learn it anew.")
    box = client.sandbox(f"learn-{os.urandom(4).hex()}")
    with ThreadPoolExecutor(1) as output:
        try:
            box.use_policy(policy, learning=True)
            started = box.stream(command_of(command), **options)
            code = output.submit(running.follow, started)
            answers: dict[tuple[str, int], str] = {}
            while not code.done():
                _ask_about_pending(box, answers)
                time.sleep(0.1)
            _ask_about_pending(box, answers)
        finally:
            box.delete()
    if code.result():
        tell(f"The command exited with {code.result()}, so it may need more hosts than these.")
    if not answers:
        raise Invalid("The command asked about no host, so there is nothing to save.")
    saved = client.bundles.save(name, _bundle_text(answers), version)
    print(f'Saved {escape(saved.path)}. To use it, add include = ["{name}"] to a policy.')


def _ask_about_pending(box: Sandbox, answers: dict[tuple[str, int], str]) -> None:
    """Ask the user about each open question, and add their choice to `answers` by host and port."""
    for question in box.network.pending():
        questions.show(question)
        choice = questions.choose(_CHOICES, "yes", "no", "deny")
        answers[question.host, question.port] = choice
        box.network.answer(question.id, choice == "yes")


def _bundle_text(answers: dict[tuple[str, int], str]) -> str:
    """Return the TOML of a bundle that allows and denies as the user answered."""
    allowed = sorted(target for target, word in answers.items() if word == "yes")
    denied = sorted({host for (host, _), word in answers.items() if word == "deny"})
    lists = {"allow": [f"{host}:{port}" for host, port in allowed], "deny": denied}
    return "".join(f"{key} = {json.dumps(hosts, indent=2)}\n" for key, hosts in lists.items())
