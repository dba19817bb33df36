"""The proxy that the `upstream_proxy` setting names, through which the daemon connects."""

import base64
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from pydantic import AnyUrl

from sandboxd.egress.rules.names import Target
from sandboxd.sandboxes.link.channel import Channel

from .first_bytes import MAX_HEAD, end_of_head
from .refusal import Refusal


@dataclass(frozen=True)
class UpstreamProxy:
    host: str
    port: int
    headers: tuple[tuple[bytes, bytes], ...]
    """The header that logs in to the proxy, if its URL has a user name."""

    @classmethod
    def parse(cls, url: AnyUrl) -> "UpstreamProxy":
        parts = urlsplit(str(url))
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
        authorisation = (b"Proxy-Authorization", b"Basic " + base64.b64encode(login))
        headers = (authorisation,) if parts.username else ()
        return cls(parts.hostname or "", parts.port or 80, headers)

    async def open_tunnel(self, proxy: Channel, target: Target) -> None:
        """Ask the proxy to CONNECT this channel to the target, or raise `Refusal`."""
        lines = [f"CONNECT {target} HTTP/1.1".encode(), f"Host: {target}".encode()]
        await proxy.send(b"\r\n".join([*lines, *map(b": ".join, self.headers), b"\r\n"]))
        reply = b""
        while not (end := end_of_head(reply)):
            if len(reply) > MAX_HEAD or not (more := await proxy.receive()):
                raise Refusal("the upstream proxy broke off", 502)
            reply += more
        status = re.match(rb"HTTP/1\.\d (\d{3})", reply)
        if not status or not status[1].startswith(b"2"):
            answer = status[1].decode() if status else "with something other than HTTP"
            raise Refusal(f"the upstream proxy answered {answer}", 502)
        proxy.unread = reply[end:]
