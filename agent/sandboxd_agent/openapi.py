"""`python -m sandboxd_agent.openapi` prints the OpenAPI document without starting a daemon."""

import json
from unittest.mock import Mock

import sandboxd.services
from sandboxd.api.app import create_app
from sandboxd.api.routes import Routes

from .api.table import add_routes
from .services import Services

if __name__ == "__main__":
    part = Mock()  # No route is called, so the services need no real parts.
    app = create_app(sandboxd.services.Services(part, part, part, part, part, part), part)
    add_routes(Routes(app.router), Services(part, part, part, part))
    print(json.dumps(app.openapi()))
