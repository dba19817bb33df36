"""Completes the OpenAPI document with what all routes share: the token, problems and raw bodies."""

from typing import Any

from fastapi import FastAPI, Response

DESCRIPTION = """Send `Authorization: Bearer TOKEN`; `x-role` is the least role that a route takes.
A failure is an RFC 9457 problem document. A list is `{items, next}`: while `next` is not null,
pass it as `after` for more. The WebSockets `/v1/sandboxes/{thread}/terminals/{name}` and
`/v1/sandboxes/{thread}/ports/{port}` are described in the docs."""

_TEXT = {"type": "string"}
_PROBLEM = {
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        **dict.fromkeys(["type", "title", "detail", "errno", "reason", "path"], _TEXT),
        "status": {"type": "integer"},
    },
    "examples": [
        {
            "type": "urn:sandboxd:not-found",
            "title": "Not found",
            "status": 404,
            "detail": "There is no sandbox 'demo'.",
        }
    ],
}
_FAILURE = {
    "description": "A problem. 429 and 503 can be tried again.",
    "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_BYTES = {"schema": {"type": "string", "format": "binary"}}

TAKES_BYTES = {"requestBody": {"content": {"application/octet-stream": _BYTES}}}
"""The `openapi_extra` of a route whose request body is raw bytes."""


def gives(*media_types: str) -> dict[str, Any]:
    """Return the options of a route whose answer is not JSON."""
    content = dict.fromkeys(media_types, _BYTES)
    return {"response_class": Response, "responses": {200: {"content": content}}}


def complete(app: FastAPI) -> None:
    """Make the app's OpenAPI document tell of the token, and of problems instead of 422."""
    generate = app.openapi

    def document() -> dict[str, Any]:
        made = generate()
        schemas = made["components"]["schemas"]
        schemas["Problem"] = _PROBLEM
        for name in ("HTTPValidationError", "ValidationError"):
            schemas.pop(name, None)
        made["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for operation in (each for path in made["paths"].values() for each in path.values()):
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = _FAILURE
            operation["security"] = [{"token": []}] if operation.get("x-role") else []
        return made

    app.openapi = document  # type: ignore[method-assign]
