"""Opens one of the daemon's WebSockets."""

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from sandboxd.client import Client
from sandboxd.client.proxies import proxy_for
from sandboxd.errors import ConnectionFailed, from_answer


def open_websocket(client: Client, target: str) -> ClientConnection:
    """Connect to a path and query of the client's daemon. A refusal raises the daemon's error."""
    try:
        return connect(
            f"ws{client.url.removeprefix('http')}{target}",
            additional_headers=client.headers,
            proxy=proxy_for(client.url),
            max_size=None,
            ping_interval=None,
        )
    except InvalidStatus as error:
        raise from_answer(error.response.status_code, error.response.body) from None
    except (OSError, WebSocketException) as error:
        raise ConnectionFailed(f"No daemon answers at {client.url}: {error}") from None
