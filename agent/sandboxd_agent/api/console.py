"""Serves the console's files. The console does all else through the API, like any other client."""

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, HTMLResponse

from sandboxd.config import shipped
from sandboxd.errors import NotFound

_BUILT = shipped.TOP / "agent/console/dist"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self';"
    " style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; base-uri 'none';"
    " form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-DNS-Prefetch-Control": "off",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
"""With these, nothing that a model wrote can run, or make the browser call another host.

Inline styles are allowed because xterm.js sets them.
"""
_NOT_BUILT = """<!doctype html><html lang="en"><title>sandboxd</title>
<h1>The console has not been built</h1>
<p>All else works. To get it, install Node.js 20.19 or later, then run <code>make console</code>
in the clone, or install sandboxd again, and reload this page.</p>"""


def add_routes(router: APIRouter) -> None:
    """Add the console's page and its assets. They take no token, as they hold no data."""
    for path, serve in (("/", _page), ("/assets/{name}", _asset)):
        router.add_api_route(path, serve, include_in_schema=False, openapi_extra={"x-role": None})


async def _page() -> Response:
    if not (_BUILT / "index.html").exists():
        return HTMLResponse(_NOT_BUILT, headers=_HEADERS)
    return FileResponse(_BUILT / "index.html", headers=_HEADERS)


async def _asset(name: str) -> Response:
    if not (found := [path for path in _BUILT.glob("assets/*") if path.name == name]):
        raise NotFound("The console has no such file. Reload the page.")
    headers = _HEADERS | {"Cache-Control": "max-age=31536000, immutable"}
    return FileResponse(found[0], headers=headers)
