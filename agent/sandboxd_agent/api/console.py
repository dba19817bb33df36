"""Serves the console's files. It does all else through the API, like any other client."""

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, HTMLResponse

from sandboxd.config import shipped
from sandboxd.errors import NotFound

router = APIRouter(include_in_schema=False)

_BUILT = shipped.TOP / "agent/console/dist"
# Nothing that a model wrote can run, or make the browser call another host. xterm.js sets styles.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self';"
    " style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; base-uri 'none';"
    " form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-DNS-Prefetch-Control": "off",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_NOT_BUILT = """<!doctype html><html lang="en"><title>sandboxd</title>
<h1>The console has not been built</h1>
<p>All else works. To get it, install Node.js 20.19 or later, then run <code>make console</code>
in the clone, or install sandboxd again, and reload this page.</p>"""


@router.get("/")
async def page() -> Response:
    if not (_BUILT / "index.html").exists():
        return HTMLResponse(_NOT_BUILT, headers=_HEADERS)
    return FileResponse(_BUILT / "index.html", headers=_HEADERS)


@router.get("/assets/{name}")
async def asset(name: str) -> Response:
    if not (found := [path for path in _BUILT.glob("assets/*") if path.name == name]):
        raise NotFound("The console has no such file. Reload the page.")
    return FileResponse(
        found[0], headers=_HEADERS | {"Cache-Control": "max-age=31536000, immutable"}
    )
