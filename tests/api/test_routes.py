"""Every route goes through FastAPI, so whatever is added there holds for all of them."""

import asyncio
from datetime import UTC, datetime
from unittest.mock import MagicMock

import httpx
import pytest
from fastapi import Depends, FastAPI

from sandboxd.access.caller import Caller
from sandboxd.api import problems
from sandboxd.api.guard import Guard
from sandboxd.api.routes import Route, Routes
from sandboxd.api.v1.table import add_routes
from sandboxd.errors import Conflict, Forbidden
from sandboxd.protocol.records import Role
from sandboxd.services import Services

pytestmark = pytest.mark.anyio


def client_of(parts, **options):
    """A client of the routes, with a stand-in for all that lies below the services."""
    app, tokens = FastAPI(**options), MagicMock()
    tokens.identify.return_value = Caller("id", "w", "m", Role.ADMIN, datetime.now(UTC), None)
    tokens.while_valid.return_value.__aexit__.return_value = False
    problems.install(app)
    app.add_middleware(Guard, tokens=tokens, public_url=None)
    app.router.route_class = Route
    add_routes(Routes(app.router), Services(*[parts] * 6))
    transport, headers = httpx.ASGITransport(app), {"Authorization": "Bearer secret"}
    return httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "exec", {"command": "true"}),
        ("POST", "python", {"code": "1"}),
        ("PUT", "files/content?path=a", {}),
    ],
)
async def test_a_dependency_that_refuses_is_asked(method, path, body):
    def refuse():
        raise Forbidden("The dependency refuses.")

    parts = MagicMock()
    async with client_of(parts, dependencies=[Depends(refuse)]) as client:
        response = await client.request(method, f"/v1/sandboxes/box/{path}", json=body)
    assert (response.status_code, response.json()["detail"]) == (403, "The dependency refuses.")
    assert parts.mock_calls == []


@pytest.mark.parametrize("turns", [0, 1, 2, 3, 50])
async def test_an_event_stream_that_fails_does_not_end_as_if_it_were_whole(caplog, turns):
    async def watch(_):
        yield {"type": "asked"}
        for _ in range(turns):  # The failure finds the answer in a different step each time.
            await asyncio.sleep(0)
        raise Conflict("It broke.")

    parts = MagicMock()
    parts.questions.watch = watch
    async with client_of(parts) as client:
        with pytest.raises(AssertionError):  # httpx's way of saying that the body had no end.
            await client.get("/v1/questions/events")
    assert "Cut off /v1/questions/events: 'It broke.'" in caplog.text
