"""A company's proxy, through which the daemon makes its connections."""

import base64
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from sandboxd.egress.rules.names import Target
from sandboxd.sandboxes.link.channel import Channel

from .openings import MAX_OPENING, end_of_head
from .refusal import Refusal


@dataclass(frozen=True)
class Upstream:
    host: str
    port: int
    headers: tuple[tuple[bytes, bytes], ...]

    @classmethod
    def parse(cls, url: str) -> "Upstream":
        parts = urlsplit(url)
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
        authorisation = (b"Proxy-Authorization", b"Basic " + base64.b64encode(login))
        return cls(parts.hostname or "", parts.port or 80, (authorisation,) * bool(parts.username))

    async def open_tunnel(self, proxy: Channel, target: Target) -> None:
        lines = [f"CONNECT {target} HTTP/1.1".encode(), f"Host: {target}".encode()]
        await proxy.send(b"\r\n".join([*lines, *map(b": ".join, self.headers), b"\r\n"]))
        reply = b""
        while not (end := end_of_head(reply)):
            if len(reply) > MAX_OPENING or not (more := await proxy.receive()):
                raise Refusal("the upstream proxy broke off", 502)
            reply += more
        status = re.match(rb"HTTP/1\.\d (\d{3})", reply)
        if not status or not status[1].startswith(b"2"):
            answer = status[1].decode() if status else "with something other than HTTP"
            raise Refusal(f"the upstream proxy answered {answer}", 502)
        proxy.unread = reply[end:]
