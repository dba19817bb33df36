"""What every route has in common: the role that it takes, and a bound on a JSON body."""

import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict

from sandboxd.access import tokens as access
from sandboxd.protocol.records import Role

from .shortcut import Shortcut

MAX_JSON_BODY = 8 << 20
MAX_JSON_VALUES = 100_000  # Each one that is wrong costs a kilobyte to report.

# For `openapi_extra`. Without one, reading takes a viewer and all else a runner.
RUNNER, BUILDER, ADMIN = ({"x-role": role} for role in (Role.RUNNER, Role.BUILDER, Role.ADMIN))


class Document(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _BoundedRequest(Request):
    """Starlette's own limit answers in plain text, and a problem document cannot replace that."""

    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            _check(int(self.headers.get("content-length", 0)))
            content = bytearray()
            async for piece in self.stream():
                content += piece
                _check(len(content))
            self._body = bytes(content)
        return self._body

    async def json(self) -> Any:
        body = await self.body()
        try:
            document = json.loads(body)
        except RecursionError:
            raise HTTPException(400, "The body is nested too deeply") from None
        if len(body) > 2 * MAX_JSON_VALUES:  # A value takes two bytes at least.
            _count(document)
        return document


def _count(document: object) -> None:
    values = [document]
    for value in values:  # It grows as we go.
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > MAX_JSON_VALUES:
            raise HTTPException(413, f"A JSON body may have {MAX_JSON_VALUES:,} values at most")


def _check(size: int) -> None:
    if size > MAX_JSON_BODY:
        raise HTTPException(
            413,
            f"A JSON body may be {MAX_JSON_BODY >> 20} MiB at most."
            " Send larger data as a file, or to a command's stdin",
        )


class Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        usual = Role.VIEWER if self.methods == {"GET"} else Role.RUNNER
        self.openapi_extra = {"x-role": usual, **(self.openapi_extra or {})}
        role = self.openapi_extra["x-role"]
        shortcut: Shortcut | None = getattr(self.endpoint, "shortcut", None)

        async def bounded(request: Request) -> Response:
            if role:
                access.require(role)
            request = _BoundedRequest(request.scope, request.receive)
            return (shortcut and await shortcut.answer(request)) or await handle(request)

        return bounded
