"""Checks the host name, origin and token of every request, before anything reads its body.

It leaves the caller in the request's `user`, and ends a long call when its token is no longer good.
"""

import logging
import re
from contextlib import nullcontext

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandboxd.access.caller import Caller
from sandboxd.access.tokens import Tokens
from sandboxd.errors import Forbidden, Invalid, SandboxdError, Unauthorized

from .problems import respond

log = logging.getLogger(__name__)

_LOOPBACK = re.compile(rb"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_WAITING_POSTS = ("/exec", "/python", "/stdin", "/export")
"""Besides reads and WebSockets, the calls that can last. Any other is left to finish its change."""


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens, public_url: str | None) -> None:
        self._app, self._tokens = app, tokens
        self._public = (public_url or "").encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def watched_send(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            token = self._check(scope)
            can_last = scope.get("method", "GET") == "GET" or scope["path"].endswith(_WAITING_POSTS)
            async with self._tokens.while_valid(token) if token and can_last else nullcontext():
                await self._app(scope, receive, watched_send)
        except* SandboxdError as errors:  # FastAPI's event streams raise theirs in a group.
            error = errors.exceptions[0]
            if not started and isinstance(error, SandboxdError):
                await respond(error)(scope, receive, send)
            elif not isinstance(error, Unauthorized):
                log.warning("Cut off %s: %r", scope["path"], str(error))

    def _check(self, scope: Scope) -> Caller | None:
        """Return the caller, or None for the few paths that need no token."""
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"")
        # A web page can point its own name at loopback, but cannot hide that name or its origin.
        if not _LOOPBACK.fullmatch(host) and host != (self._public.partition(b"//")[2] or None):
            raise Forbidden("The Host header must be localhost, or that of SANDBOXD_PUBLIC_URL.")
        if headers.get(b"origin") not in (None, b"http://" + host, self._public or None):
            raise Forbidden("Pages from other origins may not call this API.")
        if scope["path"] in ("/healthz", "/") or scope["path"].startswith("/assets/"):
            return None
        scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
        # A browser can set no header on a WebSocket, so it offers "bearer" and its token.
        if len(offered := scope.get("subprotocols", ())) == 2:
            scheme, secret = (word.encode() for word in offered)
        if scheme.lower() != b"bearer":
            raise Unauthorized(
                "Send `Authorization: Bearer TOKEN`, with the token from the state directory."
            )
        chosen = headers.get(b"sandboxd-workspace", b"").decode("latin-1")
        scope["user"] = token = self._tokens.identify(secret.strip(), chosen)
        if b"%2f" in scope["raw_path"].lower():  # Routing would take it for a separator.
            raise Invalid("A thread id or a name in the URL contains '/', which none may.")
        return token
