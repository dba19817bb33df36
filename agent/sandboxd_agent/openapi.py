"""`python -m sandboxd_agent.openapi` prints the OpenAPI document without starting a daemon."""

import json
from unittest.mock import Mock

from sandboxd.api.app import create_app
from sandboxd.services import Services

from .assembly import add_routes

if __name__ == "__main__":
    part = Mock()  # No route is called, so the services need no real parts.
    add_routes(app := create_app(Services(part, part, part, part, part, part), part))
    print(json.dumps(app.openapi()))
