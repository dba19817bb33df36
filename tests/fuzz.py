"""Fuzzes our parsers: `pip install atheris; python -m tests.fuzz -max_total_time=300`."""

import ssl
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["sandboxd"]) if __name__ == "__main__" else nullcontext():
    import h11

    from sandboxd.egress.approvals import questions
    from sandboxd.egress.proxy import first_bytes, plain_http
    from sandboxd.egress.proxy.refusal import Refusal
    from sandboxd.egress.rules import names, policy_file
    from sandboxd.errors import Invalid
    from sandboxd.guest.network import dns


def hello(name):
    out = ssl.MemoryBIO()
    context = ssl.create_default_context()
    context.check_hostname = False
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    return out.read()


SEEDS = [
    hello("a.test"),
    b"CONNECT a.test:443 HTTP/1.1\r\n\r\n",
    b"GET http://a.test/x HTTP/1.1\r\nHost: a.test\r\n\r\n",
    b"\0\1\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1",
    b'unknown = "ask"\nallow = ["*.a.test:1"]\ndeny = ["b"]\n[hosts]\n"a.test" = "::1"\n',
    "https://xn--pple-43d.bücher.test:1/".encode(),
]


def parse_all(data):
    """Anything but a parser's own kind of refusal is a fault."""
    assert first_bytes.protocol(data) in ("tls", "http", "other", None)
    assert (dns.answer(data, dns.Names()) or data)[:2] == data[:2]
    with suppress(Refusal, Invalid):
        if request := first_bytes.connect_request(data):
            names.Target.parse(request[0])
    with suppress(Refusal):
        if body := first_bytes.client_hello(data):
            first_bytes.server_names(body)
    with suppress(Refusal, h11.RemoteProtocolError):
        (connection := h11.Connection(h11.SERVER)).receive_data(data)
        if isinstance(request := connection.next_event(), h11.Request):
            plain_http.route(request, None)
    with suppress(Invalid):
        pattern = names.Pattern.parse(data.decode(errors="replace"))
        assert names.Pattern.parse(str(pattern)) == pattern
        assert (questions.warning(pattern.host) or "").isascii()
    with suppress(policy_file.BrokenPolicy):
        policy_file.parse_policy(
            Path("a"), data, lambda _: policy_file.parse_bundle(Path("b"), b"")
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, "-timeout=5", corpus], parse_all)
        atheris.Fuzz()
