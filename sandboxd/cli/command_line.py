"""How `exec` and `policy learn` tell their own options from those of the program that they run."""

import os
import shlex
from contextlib import suppress

import click

from sandboxd.errors import Invalid

Words = tuple[str, ...]


def _parse_variables(entries: Words) -> dict[str, str]:
    """Return the variables that the values of `--env` set."""
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not name:
            raise Invalid(f"--env {entry}: write NAME=VALUE.")
        if not equals and name not in os.environ:
            raise Invalid(f"--env {name}: no such variable is set here. Write NAME=VALUE.")
        variables[name] = value if equals else os.environ[name]
    return variables


COMMAND = click.Argument(
    ["command"], nargs=-1, required=True, help="A program and its arguments, or one line of bash."
)
ENV = click.Option(
    ["--env", "-e"],
    multiple=True,
    callback=lambda ctx, param, entries: _parse_variables(entries),
    help="Set a variable: NAME=VALUE, or NAME to copy it from here.",
)


def command_of(words: Words) -> str | list[str]:
    """Return `COMMAND` as the client takes it. A single word is a line of bash."""
    return words[0] if len(words) == 1 else list(words)


class ProgramCommand(click.Command):
    """A command whose last argument is `COMMAND`, before which `--` may be left out.

    The words after a program's name belong to that program: `exec dev ls -d x`. A quoted line of
    bash takes no arguments, so options after it are sandboxd's: `exec dev 'make all' -d`.

    The first release took sandboxd's options from anywhere before a `--`, and scripts may rely on
    that. So a line that makes sense in both ways, such as `exec dev make --timeout 5`, is refused.
    Only a short option that is followed by an argument, as in `ls -d x`, is always the program's.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        start = self._find_program(args)
        if start is None or "--" in args[:start] or len(args[start].split()) > 1:
            return super().parse_args(ctx, args)
        ours, words = args[:start], args[start:]
        without_options = self._parse_command(args, check=True)
        has_long_option = any(word.startswith("--") for word in words)
        is_unclear = without_options and (without_options[-1] != words[-1] or has_long_option)
        if is_unclear and not ctx.resilient_parsing:  # Tab completion parses resiliently.
            prefix = f"{ctx.command_path} {shlex.join(ours)}"
            raise Invalid(
                f"The options after {words[0]!r} could be its own or sandboxd's. Type one of:\n"
                f"  {prefix} -- {shlex.join(words)}\n"
                f"  {prefix} <sandboxd's options> -- {shlex.join(without_options)}"
            )
        return super().parse_args(ctx, [*ours, "--", *words])

    def _find_program(self, args: list[str]) -> int | None:
        """Return the index of the first word of `COMMAND`, or None if click cannot get to it."""
        found = (n for n in range(len(args)) if self._parse_command(args[: n + 1], check=False))
        return next(found, None)

    def _parse_command(self, args: list[str], check: bool) -> Words:
        """Return what is left for `COMMAND` if sandboxd takes every option, or () if it cannot.

        With `check`, it also cannot take an option whose value is invalid.
        """
        parser = click.Command(self.name, params=self.params, add_help_option=False)
        with suppress(click.UsageError, Invalid):
            parsed = parser.make_context(self.name, list(args), resilient_parsing=not check)
            return parsed.params["command"] or ()
        return ()
