"""`sandboxd policy`."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sandboxd.client import Client, Sandbox
from sandboxd.errors import Conflict, ConnectionFailed, Invalid
from sandboxd.protocol.records import check_id

from . import execute, questions, running
from .arguments import Json, Root, Thread, ThreadFilter, network_of
from .printing import plain, print_json, print_records, tell
from .sandboxes import print_sandboxes

app = typer.Typer(name="policy", help="Check, explain and learn policies.", no_args_is_help=True)

_CHOICES = "Allow? [y]es, [n]o (left out of the bundle), [d]eny (on every port, for good): "


@app.command()
def check(
    path: Annotated[
        Path | None, Argument(help="A policy directory or a file in one. [default: the daemon's]")
    ] = None,
) -> None:
    """Report each broken policy and bundle, with its line. This needs no daemon."""
    from sandboxd.egress.approvals.policies import Reading

    path = (path or _daemons_directory()).absolute()
    path.stat()
    if path.is_dir():
        reading = Reading(path)
        reading.require_good()
        print(f"{len(reading.policies)} policies and {len(reading.bundles)} bundles are good.")
        return
    if path.suffix.lower() != ".toml" or path.name[0] in ".#":
        raise Invalid(f"{path} would be passed over: a policy's file is NAME.toml.")
    reading = Reading(path.parents[path.parent.name == "bundles"])
    if problem := reading.problems.get(path):
        raise Invalid(problem)
    print(f"{plain(path)} is good.")


def _daemons_directory() -> Path:
    from sandboxd.config.settings import load

    with suppress(ConnectionFailed):
        return next(Path(f.path).parent for f in Client().policies.list() if f.name == "default")
    return load().policy_directory


@app.command()
def ls(as_json: Json = False) -> None:
    """List the daemon's policies and bundles."""
    client = Client()
    print_records(
        client.policies.list() + client.bundles.list(),
        as_json,
        name=lambda f: f.name,
        file=lambda f: f.path,
        problem=lambda f: f.problem,
    )


@app.command()
def explain(
    host: Annotated[str, Argument(help="HOST or HOST:PORT. No port means 443.")],
    thread: ThreadFilter = None,
    policy: Annotated[str | None, Option(help="For a new thread with this policy.")] = None,
    as_json: Json = False,
) -> None:
    """Name the rule that decides about a host."""
    found = network_of(thread).explain(host, policy=policy)
    if as_json:
        print_json(found)
        return
    print(f"{found.host}:{found.port} under the policy {plain(found.policy)}: {found.verdict}")
    print(f"because: {plain(found.rule)}" + f", by {found.by}" * bool(found.by))
    if found.address:
        print(f"address: {found.address}, from [hosts]")


@app.command()
def use(thread: Thread, name: Annotated[str, Argument()], as_json: Json = False) -> None:
    """Put a thread under another policy. A looser one takes an admin."""
    print_sandboxes([Client().sandbox(thread).use_policy(name)], as_json)


@app.command()
def learn(
    name: Annotated[str, Argument(help="Of the bundle.")],
    command: execute.CommandLine,
    env: execute.Variables = None,
    policy: Annotated[str, Option(help="Whose denials and [hosts] hold meanwhile.")] = "default",
    replace: Annotated[bool, Option("--replace", help="Replace a bundle of that name.")] = False,
    root: Root = False,
) -> None:
    """Run a command in a throw-away sandbox, ask about each host, and save a bundle.

    For example: sandboxd policy learn pip -- pip install requests
    """
    client, name = Client(), check_id(name, "name").lower()
    version = next((file.version for file in client.bundles.list() if file.name == name), None)
    if version and not replace:
        raise Conflict(f"There is a bundle {name!r} already. Add --replace to learn it anew.")
    box = client.sandbox(f"learn-{secrets.token_hex(4)}")
    with ThreadPoolExecutor(1) as output:
        try:
            box.use_policy(policy, learning=True)
            started = box.stream(
                running.command_of(command),
                env=execute.variables_of(env),
                user="root" if root else "user",
            )
            code = output.submit(running.follow, started)
            answers: dict[tuple[str, int], str] = {}
            while not code.done():
                _ask(box, answers)
                time.sleep(0.1)
            _ask(box, answers)
        finally:
            box.delete()
    if code.result():
        tell(f"The command exited with {code.result()}, so it may need more hosts than these.")
    if not answers:
        raise Invalid("The command asked about no host, so there is nothing to save.")
    saved = client.bundles.save(name, _bundle(answers), version)
    print(f'Saved {plain(saved.path)}. To use it, add include = ["{name}"] to a policy.')


def _ask(box: Sandbox, answers: dict[tuple[str, int], str]) -> None:
    for question in box.network.pending():
        questions.show(question)
        choice = questions.choose(_CHOICES, "yes", "no", "deny")
        answers[question.host, question.port] = choice
        box.network.answer(question.id, choice == "yes")


def _bundle(answers: dict[tuple[str, int], str]) -> str:
    allowed = sorted(target for target, word in answers.items() if word == "yes")
    denied = sorted({host for (host, _), word in answers.items() if word == "deny"})
    lists = {"allow": [f"{host}:{port}" for host, port in allowed], "deny": denied}
    return "".join(f"{key} = {json.dumps(hosts, indent=2)}\n" for key, hosts in lists.items())
