"""`sandboxd token` and `sandboxd workspace`."""

import click

from sandboxd.client import Client
from sandboxd.protocol.records import Role

from .arguments import DURATION, JSON
from .printing import print_records


@click.group()
def token() -> None:
    """Make, list and revoke tokens."""


@token.command(params=[DURATION])
@click.option("--role", type=click.Choice(Role, case_sensitive=False), required=True)
@click.option("--member", help="Whose token it is. The audit log shows this name.")
def create(role: Role, member: str | None, seconds: float | None) -> None:
    """Print a new token. It cannot be shown again."""
    print(Client().tokens.create(role, member, seconds=seconds).secret)


@token.command(params=[JSON])
def ls(as_json: bool) -> None:
    """List the tokens."""
    tokens = Client().tokens.list()
    rows = [(t.id, t.member, t.role, t.created_at, t.expires_at) for t in tokens]
    print_records(tokens, as_json, "id, member, role, created, expires", rows)


@token.command()
@click.argument("id", help="A token's id, or a member's name to revoke all of their tokens.")
def revoke(id: str) -> None:
    """Revoke a token."""
    Client().tokens.revoke(id)


@click.group()
def workspace() -> None:
    """Make and list workspaces, which keep teams apart."""


@workspace.command("create")
@click.argument("name")
def create_workspace(name: str) -> None:
    """Make a workspace. The daemon's first token acts in it when SANDBOXD_WORKSPACE=NAME is set."""
    Client().tokens.create_workspace(name)


@workspace.command("ls")
def list_workspaces() -> None:
    """List the workspaces."""
    print(*Client().tokens.workspaces(), sep="\n")
