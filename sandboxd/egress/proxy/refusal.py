"""Why a connection goes no further, in the forms that clients show to people."""

# A fatal alert, access_denied.
TLS_ALERT = bytes([21, 3, 3, 0, 2, 2, 49])


class Refusal(Exception):
    def __init__(self, reason: str, status: int = 403, recorded: bool = False) -> None:
        super().__init__(reason)
        self.status, self.recorded = status, recorded

    @property
    def for_log(self) -> str:
        """A complaint about a request may quote it, with a password perhaps."""
        return "a malformed request" if self.status == 400 else str(self)

    def as_http(self) -> bytes:
        """The reason is in the status line too: many clients drop the body of a refused CONNECT."""
        text = "".join(c if " " <= c <= "~" else "?" for c in f"sandboxd: {self}"[:600])
        return (
            f"HTTP/1.1 {self.status} {text}\r\nContent-Type: text/plain\r\n"
            f"Content-Length: {len(text) + 1}\r\nConnection: close\r\n\r\n{text}\n"
        ).encode()
