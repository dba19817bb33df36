"""The exception that ends a connection, and the forms in which its client is told."""

# What a refused TLS client is sent: a record with the fatal alert `access_denied`.
TLS_ALERT = bytes([21, 3, 3, 0, 2, 2, 49])


class Refusal(Exception):
    """A connection is not allowed, is malformed, or cannot be made.

    `status` is the HTTP status for the client. `recorded` says that the audit log has its entry.
    """

    def __init__(self, reason: str, status: int = 403, recorded: bool = False) -> None:
        super().__init__(reason)
        self.status, self.recorded = status, recorded

    @property
    def for_log(self) -> str:
        """The reason for the audit log. That of a 400 is left out, as it may quote a password."""
        return "a malformed request" if self.status == 400 else str(self)

    def as_http(self) -> bytes:
        """Return the HTTP response that gives the reason.

        The reason is in the status line too, as many clients drop the body of a refused CONNECT.
        """
        text = "".join(c if " " <= c <= "~" else "?" for c in f"sandboxd: {self}"[:600])
        return (
            f"HTTP/1.1 {self.status} {text}\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(text) + 1}\r\nConnection: close\r\n\r\n{text}\n"
        ).encode()
