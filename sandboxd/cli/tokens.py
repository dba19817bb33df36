"""`sandboxd token` and `sandboxd workspace`."""

from typing import Annotated

import typer
from typer import Argument, Option

from sandboxd.client import Client
from sandboxd.protocol.records import Role

from .arguments import Json, Lasting
from .printing import print_records

app = typer.Typer()
token = typer.Typer(name="token", help="Make, list and revoke tokens.", no_args_is_help=True)
workspace = typer.Typer(name="workspace", help="Make and list workspaces.", no_args_is_help=True)
app.add_typer(token)
app.add_typer(workspace)


@token.command()
def create(
    role: Annotated[Role, Option(case_sensitive=False)],
    member: Annotated[str | None, Option(help="Whose it is, as the audit log shows it.")] = None,
    seconds: Lasting = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    print(Client().tokens.create(role, member, seconds=seconds).secret)


@token.command()
def ls(as_json: Json = False) -> None:
    """List tokens."""
    print_records(
        Client().tokens.list(),
        as_json,
        id=lambda t: t.id,
        member=lambda t: t.member,
        role=lambda t: t.role,
        created=lambda t: t.created_at,
        expires=lambda t: t.expires_at,
    )


@token.command()
def revoke(
    id: Annotated[str, Argument(help="A token's id, or a member for all of theirs.")],
) -> None:
    """Revoke a token."""
    Client().tokens.revoke(id)


@workspace.command("create")
def create_workspace(name: Annotated[str, Argument()]) -> None:
    """Make a workspace. With SANDBOXD_WORKSPACE=NAME, the first token then acts in it."""
    Client().tokens.create_workspace(name)


@workspace.command("ls")
def list_workspaces() -> None:
    """List the workspaces."""
    print(*Client().tokens.workspaces(), sep="\n")
