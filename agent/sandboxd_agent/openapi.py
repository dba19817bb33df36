"""`python -m sandboxd_agent.openapi` prints the OpenAPI document without starting a daemon."""

import json
from unittest.mock import Mock

from sandboxd.api.app import create_app

from .assembly import add_routes

if __name__ == "__main__":
    add_routes(app := create_app(Mock()))  # No route is called, so none needs its services.
    print(json.dumps(app.openapi()))
