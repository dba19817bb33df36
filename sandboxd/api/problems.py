"""Turns every failure into an RFC 9457 problem document."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sandboxd.errors import BY_CODE, DiskFull, Invalid, SandboxdError, out_of_room, to_problem
from sandboxd.services.inputs import invalid

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}
_BY_STATUS = {kind.status: kind for kind in reversed(BY_CODE.values())}


def respond(error: SandboxdError, status: int | None = None) -> JSONResponse:
    problem = to_problem(error)
    problem["status"] = status or problem["status"]
    headers = _HEADERS.get(problem["status"])
    return JSONResponse(problem, problem["status"], headers, "application/problem+json")


async def _handle(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, SandboxdError):
        return respond(error)
    if isinstance(error, RequestValidationError):
        return respond(invalid(error.errors()))
    if isinstance(error, ClientDisconnect):
        return respond(Invalid("The client left."))
    if isinstance(error, HTTPException):
        kind = _BY_STATUS.get(error.status_code, Invalid)
        detail = f"{request.method} {request.url.path[:200]}: {error.detail}."
        response = respond(kind(detail), error.status_code)
        response.headers.update(error.headers or {})
        return response
    return respond(SandboxdError("The daemon failed. Its log has the cause."))


async def _handle_full_disk(_: Request, error: Exception) -> JSONResponse:
    if not out_of_room(error):
        raise error
    return respond(DiskFull())


def install(app: FastAPI) -> None:
    app.add_exception_handler(OSError, _handle_full_disk)
    for kind in (SandboxdError, RequestValidationError, ClientDisconnect, HTTPException, Exception):
        app.add_exception_handler(kind, _handle)
