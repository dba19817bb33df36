"""uvicorn's HTTP and WebSocket protocols, each with one change."""

import json
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from sandboxd.errors import TooLarge, to_problem

MAX_HEAD = 64 * 1024
_LINGER_SECONDS = 2

_CAUSE = TooLarge(f"A request's URL and headers may be {MAX_HEAD >> 10} KiB together at most.")
_PROBLEM = json.dumps(to_problem(_CAUSE) | {"status": 431}).encode()
_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
    b"content-type: application/problem+json\r\ncontent-length: %d\r\n\r\n%s"
) % (len(_PROBLEM), _PROBLEM)


class WebSockets(WebSocketsSansIOProtocol):
    async def send(self, message: Any) -> None:
        """Report a closing socket as a disconnect.

        uvicorn raises `RuntimeError` instead, if it has just refused a message of the client's.
        """
        try:
            await super().send(message)
        except RuntimeError:
            if self.transport.is_closing():
                raise ClientDisconnected from None
            raise


class BoundedHttp(HttpToolsProtocol):
    """Bounds a request's URL and headers, which are read before any token is checked."""

    _waiting = 0  # Bytes since the parser last passed something on. Trailers count too.
    _too_large = False

    def data_received(self, data: bytes) -> None:
        if self._too_large:
            return
        self._waiting += len(data)
        super().data_received(data)
        if self._waiting > MAX_HEAD and not self._too_large:
            self._too_large = True
            self._refuse()

    def on_headers_complete(self) -> None:
        """Measure a head that arrived in one piece, which `data_received` does not count."""
        self._waiting = 0
        if len(self.url) + sum(len(k) + len(v) + 4 for k, v in self.headers) > MAX_HEAD:
            self._too_large = True
            raise TooLarge  # It stops the parser, and uvicorn calls `send_400_response`.
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._waiting = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        if self._too_large:
            self._refuse()
        else:
            super().send_400_response(msg)

    def _refuse(self) -> None:
        if self.transport.is_closing() or (self.cycle and not self.cycle.response_complete):
            self.transport.close()  # Another answer is under way.
        else:  # A client that is still sending would lose the answer if we closed at once.
            self.transport.write(_REFUSAL)
            self.loop.call_later(_LINGER_SECONDS, self.transport.close)
