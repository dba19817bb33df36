"""Commands that work on this host itself, and not through a daemon."""

import gc
import sys
from pathlib import Path

import click

from .arguments import JSON, PATH
from .printing import escape, print_json

_DEFAULT = "[default: sandboxd in $XDG_STATE_HOME, or else in ~/.local/state]"
_STATE = click.Option(["--state"], type=PATH, help=f"The daemon's state directory. {_DEFAULT}")
_POLICIES = click.Option(
    ["--policies"], type=PATH, help="The directory of network policies. [default: STATE/policies]"
)


@click.command(params=[_STATE, _POLICIES])
@click.option("--templates", type=PATH, help="The templates' directory. [default: STATE/templates]")
@click.option("--port", type=int, help="The port on loopback; 0 picks a free one. [default: 8642]")
@click.option("--idle-seconds", type=float, help="How soon an idle sandbox sleeps. [default: 300]")
@click.option("--pool-size", type=int, help="How many new sandboxes to keep ready. [default: 3]")
@click.option("--image", help="A sandbox image of your own. It needs python3 and bash.")
@click.option("--allow-root", is_flag=True, default=None, help="Let callers run commands as root.")
def serve(**options: object) -> None:
    """Run the daemon. Each option can also be set by a variable, such as SANDBOXD_PORT."""
    gc.disable()  # Collections during these imports find little, and slow the start by a tenth.
    from sandboxd.config.settings import load
    from sandboxd.daemon import server

    gc.freeze()
    gc.enable()
    extension = click.get_current_context().obj
    server.serve(load(**options), extension)


@click.command()
def setup() -> None:
    """Find, start or install a Docker engine, and build the sandbox image."""
    from sandboxd.config.settings import load
    from sandboxd.host import engine, image

    image.ensure(engine.ensure(), load().image)


@click.command(params=[_STATE, _POLICIES, JSON])
def doctor(state: Path | None, policies: Path | None, as_json: bool) -> None:
    """Check this host, and name whatever is wrong with it."""
    from sandboxd.config.settings import load
    from sandboxd.daemon.doctor import examine

    findings = list(examine(load(state=state, policies=policies)))
    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            print(f"{finding.level:8} {finding.subject:9} {escape(finding.detail)}")
    sys.exit(1 if any(finding.level == "problem" for finding in findings) else 0)


@click.command(params=[_STATE])
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
def purge(state: Path | None, yes: bool) -> None:
    """Delete all that a stopped daemon made. Images, policies and templates stay."""
    import asyncio

    from sandboxd.config.settings import load
    from sandboxd.daemon.purge import purge

    work = purge(load(state=state), lambda text: yes or click.confirm(text, abort=True))
    for name in asyncio.run(work):
        print(f"Removed {name}")
