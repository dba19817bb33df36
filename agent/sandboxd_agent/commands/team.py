"""Commands for a workspace's resources and its Library."""

import sys
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from sandboxd.cli.arguments import Json
from sandboxd.cli.printing import print_json, print_records
from sandboxd.errors import Invalid
from sandboxd_agent.client import Client
from sandboxd_agent.records import OutputInfo, Resource, ResourceKind

app = typer.Typer()

Name = Annotated[str, Argument()]
Words = Annotated[list[str] | None, Argument(help="Words to search for.")]


def _print(found: list[Resource], as_json: bool = False) -> None:
    print_records(
        found,
        as_json,
        name=lambda r: r.name,
        revision=lambda r: f"{r.revision}{'' if r.current else ' (not current)'}",
        by=lambda r: r.by,
        about=lambda r: r.spec.get("description") or r.spec.get("where"),
    )


def _group(name: str, help: str) -> typer.Typer:
    app.add_typer(group := typer.Typer(name=name, help=help, no_args_is_help=True))
    return group


def _kind(word: str, kind: ResourceKind) -> typer.Typer:
    group = _group(word, f"Manage the workspace's {kind}.")

    @group.command(help=f"List the {kind}.")
    def ls(as_json: Json = False) -> None:
        _print(Client().team.resources(kind), as_json)

    @group.command(help="Print one as JSON.")
    def show(name: Name) -> None:
        print_json(Client().team.get(kind, name))

    @group.command(help="Delete one." + " Its threads and files go too." * (kind == "projects"))
    def rm(name: Name) -> None:
        Client().team.delete(kind, name)

    if kind in ("memories", "projects"):

        @group.command(help="Make one, or change its description.")
        def create(name: Name, description: Annotated[str, Argument()] = "") -> None:
            _print([Client().team.save(kind, name, {"description": description})])

    if kind in ("agents", "connections"):

        @group.command(help="Save one from NAME.toml.")
        def apply(file: Annotated[Path, Argument()]) -> None:
            try:
                spec = tomllib.loads(file.read_text("utf-8-sig"))
                spec = {key.strip().lower(): value for key, value in spec.items()}
                _print([Client().team.save(kind, file.stem.lower(), spec)])
            except (ValueError, TypeError, RecursionError) as error:
                raise Invalid(f"{file}: {error}") from None

    return group


agent, skill = _kind("agent", "agents"), _kind("skill", "skills")
memory = _kind("memory", "memories")
_kind("connection", "connections")
_kind("project", "projects")
suggestion = _group("suggestion", "What runs suggest keeping.")
library = _group("library", "The outputs that agents have saved.")


@agent.command()
def revisions(name: Name, as_json: Json = False) -> None:
    """List an agent's revisions."""
    _print(Client().team.revisions(name), as_json)


@agent.command()
def use(name: Name, revision: Annotated[int, Argument()]) -> None:
    """Make a revision the one that runs use."""
    Client().team.use_revision(name, revision)


@skill.command("apply")
def apply_skill(folder: Annotated[Path, Argument(exists=True, file_okay=False)]) -> None:
    """Save a folder with a SKILL.md, under the folder's name."""
    _print([Client().team.save_skill(folder)])


@memory.command()
def add(name: Name, text: Annotated[str, Argument()]) -> None:
    """Add a record."""
    print(Client().team.remember(name, text).id)


@memory.command()
def search(name: Name, words: Words = None, as_json: Json = False) -> None:
    """List the best matches, or the latest records."""
    found = Client().team.records(name, " ".join(words or []))
    print_records(found, as_json, id=lambda r: r.id, by=lambda r: r.by, text=lambda r: r.text)


@memory.command()
def forget(name: Name, record: Annotated[int, Argument()]) -> None:
    """Remove a record."""
    Client().team.forget(name, record)


@suggestion.command("ls")
def list_suggestions(as_json: Json = False) -> None:
    """List those that are pending."""
    print_records(
        Client().team.suggestions(),
        as_json,
        id=lambda s: s.id,
        agent=lambda s: s.agent,
        kind=lambda s: s.kind,
        text=lambda s: s.text,
    )


@suggestion.command()
def settle(id: Name, verdict: Annotated[Literal["accept", "dismiss"], Argument()]) -> None:
    """Accept or dismiss one."""
    Client().team.settle(id, verdict == "accept")


def _print_outputs(found: list[OutputInfo], as_json: bool) -> None:
    print_records(
        found,
        as_json,
        id=lambda o: o.id,
        version=lambda o: o.version,
        saved=lambda o: o.created_at,
        name=lambda o: o.name,
        title=lambda o: o.title,
    )


@library.command("ls")
def list_outputs(words: Words = None, as_json: Json = False) -> None:
    """List or search the outputs."""
    _print_outputs(Client().library.search(" ".join(words or [])), as_json)


@library.command()
def versions(id: Name, as_json: Json = False) -> None:
    """List an output's versions."""
    _print_outputs(Client().library.versions(id), as_json)


@library.command()
def get(
    id: Name,
    file: Annotated[str, Argument(help="Where to save it, or - for stdout.")],
    version: Annotated[int | None, Option()] = None,
) -> None:
    """Download an output."""
    content = Client().library.read(id, version)
    sys.stdout.buffer.write(content) if file == "-" else Path(file).write_bytes(content)


@library.command("rm")
def remove_output(id: Name) -> None:
    """Delete an output with all its versions."""
    Client().library.delete(id)
