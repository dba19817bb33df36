"""Makes the web application: the routes, and what every request passes on its way to them."""

from importlib.metadata import version

from fastapi import FastAPI

from sandboxd.access.tokens import Tokens
from sandboxd.services import Services

from . import openapi, problems
from .guard import Guard
from .previews import Previews
from .routes import Route, Routes
from .v1.table import add_routes


def create_app(services: Services, tokens: Tokens, public_url: str | None = None) -> FastAPI:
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
    app.add_middleware(Guard, tokens=tokens, public_url=public_url)
    app.add_middleware(Previews, ports=services.ports)
    app.router.route_class = Route
    add_routes(Routes(app.router), services)
    app.add_api_route("/healthz", services.host.health, openapi_extra={"x-role": None})
    return app
