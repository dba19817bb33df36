"""Serves a well-formed request to one of the busiest routes without FastAPI's general machinery.

That is a quarter of the daemon's time in a short call. Any other request is left to FastAPI, so
errors are worded in one place.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import Request, Response
from pydantic import TypeAdapter
from pydantic_core import to_json

F = TypeVar("F", bound=Callable[..., Any])


class Shortcut:
    """The endpoint takes `request`, perhaps a JSON `body`, and single values from the URL."""

    def __init__(self, endpoint: Callable[..., Any]) -> None:
        self._endpoint = endpoint
        parameters = dict(inspect.signature(endpoint).parameters)
        del parameters["request"]
        body = parameters.pop("body", None)
        self._body = TypeAdapter(body.annotation) if body else None
        self._values = {name: TypeAdapter(p.annotation) for name, p in parameters.items()}
        self._required = {name for name, p in parameters.items() if p.default is p.empty}

    async def _arguments(self, request: Request) -> dict[str, Any]:
        given = request.path_params
        if request.scope["query_string"]:
            given = {**request.query_params, **given}
        found = {n: a.validate_strings(given[n]) for n, a in self._values.items() if n in given}
        if not self._required <= found.keys():
            raise ValueError
        if self._body:
            if request.headers.get("content-type") != "application/json":
                raise ValueError
            found["body"] = self._body.validate_python(await request.json())
        return found

    async def answer(self, request: Request) -> Response | None:
        try:
            arguments = await self._arguments(request)
        except ValueError:
            return None
        if (result := await self._endpoint(request=request, **arguments)) is None:
            return Response(status_code=204)
        return Response(to_json(result), media_type="application/json")


def busy(endpoint: F) -> F:
    """Gives the route a shortcut."""
    vars(endpoint)["shortcut"] = Shortcut(endpoint)
    return endpoint
