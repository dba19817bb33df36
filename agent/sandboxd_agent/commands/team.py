"""Commands for what a team shares: agents, connections, memories, skills, projects, outputs."""

import tomllib
from pathlib import Path

import click

from sandboxd.cli.arguments import EXISTING_DIRECTORY, JSON, PATH
from sandboxd.cli.printing import print_json, print_records
from sandboxd.errors import Invalid
from sandboxd_agent.client import Client
from sandboxd_agent.records import OutputInfo, Resource, ResourceKind

_NAME = click.Argument(["name"])
_ID = click.Argument(["id"], help="The id, as `ls` shows it.")
_WORDS = click.Argument(["words"], nargs=-1, help="Words to search for.")


def _print_resources(found: list[Resource], as_json: bool = False) -> None:
    rows = []
    for r in found:
        revision = r.revision if r.current else f"{r.revision} (not current)"
        rows.append((r.name, revision, r.by, r.spec.get("description") or r.spec.get("where")))
    print_records(found, as_json, "name, revision, by, about", rows)


def _resource_group(word: str, kind: ResourceKind, help: str) -> click.Group:
    """Return the group `sandboxd WORD`, with the commands that kinds of resource have in common."""
    group = click.Group(word, help=help)
    also_deleted = " with its threads and files" if kind == "projects" else ""

    @group.command(params=[JSON], help=f"List the {kind}.")
    def ls(as_json: bool) -> None:
        _print_resources(Client().team.resources(kind), as_json)

    @group.command(params=[_NAME], help=f"Print one {word} as JSON.")
    def show(name: str) -> None:
        print_json(Client().team.get(kind, name))

    @group.command(params=[_NAME], help=f"Delete one {word}{also_deleted}.")
    def rm(name: str) -> None:
        Client().team.delete(kind, name)

    if kind in ("memories", "projects"):

        @group.command(params=[_NAME], help=f"Make a {word}, or change its description.")
        @click.argument("description", default="")
        def create(name: str, description: str) -> None:
            _print_resources([Client().team.save(kind, name, {"description": description})])

    if kind in ("agents", "connections"):

        @group.command(help=f"Save the {word} that a file NAME.toml describes.")
        @click.argument("file", type=PATH)
        def apply(file: Path) -> None:
            try:
                spec = tomllib.loads(file.read_text("utf-8-sig"))
                spec = {key.strip().lower(): value for key, value in spec.items()}
                _print_resources([Client().team.save(kind, file.stem.lower(), spec)])
            except (ValueError, TypeError, RecursionError) as error:
                raise Invalid(f"{file}: {error}") from None

    return group


agent = _resource_group("agent", "agents", "Manage agents: instructions, a model and tools.")
connection = _resource_group("connection", "connections", "Manage connections to MCP servers.")
memory = _resource_group("memory", "memories", "Manage memories: lists of records for agents.")
skill = _resource_group("skill", "skills", "Manage skills: instructions that agents can load.")
project = _resource_group("project", "projects", "Manage projects, whose threads share /project.")
suggestion = click.Group(
    "suggestion", help="Review the memories, skills and instructions that runs suggest."
)
library = click.Group("library", help="Find and download the outputs that agents have saved.")


@agent.command(params=[_NAME, JSON])
def revisions(name: str, as_json: bool) -> None:
    """List an agent's revisions."""
    _print_resources(Client().team.revisions(name), as_json)


@agent.command(params=[_NAME, click.Argument(["revision"], type=int)])
def use(name: str, revision: int) -> None:
    """Choose the revision of an agent that new runs use."""
    Client().team.use_revision(name, revision)


@skill.command("apply")
@click.argument("folder", type=EXISTING_DIRECTORY)
def apply_skill(folder: Path) -> None:
    """Save a folder that has a SKILL.md, under the folder's name."""
    _print_resources([Client().team.save_skill(folder)])


@memory.command(params=[_NAME, click.Argument(["text"])])
def add(name: str, text: str) -> None:
    """Add a record to a memory, and print the record's id."""
    print(Client().team.remember(name, text).id)


@memory.command(params=[_NAME, _WORDS, JSON])
def search(name: str, words: tuple[str, ...], as_json: bool) -> None:
    """List a memory's records that best match the words or, without words, its latest."""
    found = Client().team.records(name, " ".join(words))
    print_records(found, as_json, "id, by, text", [(r.id, r.by, r.text) for r in found])


@memory.command(params=[_NAME, click.Argument(["record"], type=int)])
def forget(name: str, record: int) -> None:
    """Remove the record with this id from a memory."""
    Client().team.forget(name, record)


@suggestion.command("ls", params=[JSON])
def list_suggestions(as_json: bool) -> None:
    """List the suggestions that wait for a decision."""
    found = Client().team.suggestions()
    rows = [(s.id, s.agent, s.kind, s.text) for s in found]
    print_records(found, as_json, "id, agent, kind, text", rows)


@suggestion.command(params=[_ID])
@click.argument("verdict", type=click.Choice(["accept", "dismiss"]))
def settle(id: str, verdict: str) -> None:
    """Accept or dismiss a suggestion."""
    Client().team.settle(id, verdict == "accept")


def _print_outputs(found: list[OutputInfo], as_json: bool) -> None:
    rows = [(o.id, o.version, o.created_at, o.name, o.title) for o in found]
    print_records(found, as_json, "id, version, saved, name, title", rows)


@library.command("ls", params=[_WORDS, JSON])
def list_outputs(words: tuple[str, ...], as_json: bool) -> None:
    """List or search the outputs."""
    _print_outputs(Client().library.search(" ".join(words)), as_json)


@library.command(params=[_ID, JSON])
def versions(id: str, as_json: bool) -> None:
    """List an output's versions."""
    _print_outputs(Client().library.versions(id), as_json)


@library.command(params=[_ID])
@click.argument("file", type=click.Path(readable=False), help="Where to save it, or - for stdout.")
@click.option("--version", type=int, help="The version to download. [default: the latest]")
def get(id: str, file: str, version: int | None) -> None:
    """Download an output."""
    content = Client().library.read(id, version)
    with click.open_file(file, "wb") as target:
        target.write(content)


@library.command("rm", params=[_ID])
def remove_output(id: str) -> None:
    """Delete an output with all its versions."""
    Client().library.delete(id)
