"""Puts the routes together."""

from importlib.metadata import version

from fastapi import FastAPI

from . import openapi, problems
from .guard import Guard
from .previews import Previews
from .route import Route
from .services import Services
from .v1 import (
    backups,
    checkpoints,
    commands,
    files,
    metrics,
    network,
    policies,
    ports,
    sandboxes,
    terminals,
    tokens,
)


def create_app(services: Services, public_url: str | None = None) -> FastAPI:
    app = FastAPI(
        title="sandboxd",
        version=version("sandboxd"),
        description=openapi.DESCRIPTION,
        docs_url=None,  # These pages load scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    problems.install(app)
    openapi.complete(app)
    app.add_middleware(Guard, tokens=services.tokens, public_url=public_url)
    app.add_middleware(Previews, services=services)
    app.router.route_class = Route
    # The busiest are matched first.
    for module in (
        *(commands, files, sandboxes, network, terminals),
        *(checkpoints, backups, ports, policies, tokens, metrics),
    ):
        module.add_routes(app.router, services)

    @app.get("/healthz", openapi_extra={"x-role": None})
    async def health() -> dict[str, str | int]:
        return {"status": "ok", "pool": sum(map(len, services.sandboxes.pools.values()))}

    return app
