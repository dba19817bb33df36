"""Commands about this host: serve, setup and doctor."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .arguments import Json
from .printing import plain, print_json

app = typer.Typer()

State = Annotated[
    Path | None, Option(help="Where the daemon keeps its state. [default: ~/.local/state/sandboxd]")
]
Policies = Annotated[
    Path | None, Option(help="The directory of network policies. [default: STATE/policies]")
]


@app.command()
def serve(
    context: typer.Context,
    state: State = None,
    port: Annotated[int | None, Option(help="On loopback; 0 picks one. [default: 8642]")] = None,
    policies: Policies = None,
    templates: Annotated[
        Path | None, Option(help="The directory of templates. [default: STATE/templates]")
    ] = None,
    idle_seconds: Annotated[float | None, Option(help="Before sleep. [default: 300]")] = None,
    pool_size: Annotated[int | None, Option(help="Sandboxes kept ready. [default: 3]")] = None,
    image: Annotated[
        str | None, Option(help="An image of your own, with python3 and bash.")
    ] = None,
    allow_root: Annotated[bool, Option("--allow-root", help="Let callers ask for root.")] = False,
) -> None:
    """Run the daemon. Each option is also a variable, such as SANDBOXD_PORT."""
    from sandboxd.config.settings import load
    from sandboxd.daemon import server

    server.serve(
        load(
            state=state,
            port=port,
            policies=policies,
            templates=templates,
            idle_seconds=idle_seconds,
            pool_size=pool_size,
            image=image,
            allow_root=allow_root or None,
        ),
        context.obj,
    )


@app.command()
def setup() -> None:
    """Find, start or install a Docker engine, and build the sandbox image."""
    from sandboxd.config.settings import load
    from sandboxd.host import engine, image

    image.ensure(engine.ensure(), load().image)


@app.command()
def doctor(state: State = None, policies: Policies = None, as_json: Json = False) -> None:
    """Check this host, and name whatever is wrong with it."""
    from sandboxd.config.settings import load
    from sandboxd.daemon.doctor import examine

    findings = list(examine(load(state=state, policies=policies)))
    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            print(f"{finding.level:8} {finding.subject:9} {plain(finding.detail)}")
    raise typer.Exit(int(any(finding.level == "problem" for finding in findings)))


@app.command()
def purge(
    state: State = None, yes: Annotated[bool, Option("--yes", help="Without asking.")] = False
) -> None:
    """Delete all that a stopped daemon made. Images, policies and templates stay."""
    import asyncio

    from sandboxd.config.settings import load
    from sandboxd.daemon.purge import purge

    work = purge(load(state=state), lambda text: yes or typer.confirm(text, abort=True))
    for name in asyncio.run(work):
        print(f"Removed {name}")
