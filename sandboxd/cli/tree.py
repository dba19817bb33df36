"""Puts the commands together. To start quickly, it stops importing at the chosen one."""

from collections.abc import Sequence
from importlib import import_module

import typer

# Each has an `app`. They are searched in this order, so the busiest come first.
_MODULES = [
    f"{__package__}.{name}"
    for name in (
        *("execute", "copying", "sandboxes", "shell", "host", "checkpoints", "ports"),
        *("network", "questions", "policy", "tokens", "backups", "mcp"),
    )
]


def _words(app: typer.Typer) -> set[object]:
    """Those that can follow `sandboxd` to reach this app."""
    if isinstance(app.info.name, str):
        return {app.info.name}
    groups = [group.typer_instance for group in app.registered_groups if group.typer_instance]
    commands = {c.name or getattr(c.callback, "__name__", None) for c in app.registered_commands}
    return {word for group in groups for word in _words(group)} | commands


def _load(modules: Sequence[str], word: str) -> list[typer.Typer]:
    """The app that has this command, or else all of them."""
    apps = []
    for module in modules:
        apps.append(import_module(module).app)
        if word in _words(apps[-1]):
            return apps[-1:]
    return apps


def build(word: str, more_modules: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        help="The self-hosted place where AI agents run code.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for part in _load([*_MODULES, *more_modules], word):
        app.add_typer(part)
    return app
