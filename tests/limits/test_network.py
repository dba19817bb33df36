"""Limits on policies, grants, previews and what a sandbox sends out."""

import socket

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from sandboxd import errors
from tests.sandboxes.calls.test_ports import fetch, serve

from . import MIB

pytestmark = pytest.mark.timeout(30, func_only=True)


def test_a_host_name(capped):
    name = ".".join(["a" * 63] * 3 + ["a" * 61])
    assert capped.client.network.explain(name).host == name
    for longer in (name + "a", "a" * 64 + ".test", "é." * 5000):
        with pytest.raises(errors.Invalid, match="host"):
            capped.client.network.explain(longer)


def listing(key, form, count, between=","):
    return f"{key} = [" + between.join(f'"{form.format(n)}"' for n in range(count)) + "]\n"


FULL_POLICIES = {
    "one line": listing("allow", "h{}.test", 19_000),
    "many lines": listing("allow", "h{}.test", 18_000, ",\n"),
    "wildcards": listing("allow", "*.h{}.test", 17_000),
    "escapes": listing("allow", r"\u0068{}.test", 13_000, ",\n"),
    "denials": listing("allow", "h{}.test", 9000) + listing("deny", "d{}.test", 9000),
    "hosts": "[hosts]\n" + "".join(f'h{n}.test="private"\n' for n in range(12_000)),
}


@pytest.mark.parametrize("text", FULL_POLICIES.values(), ids=FULL_POLICIES)
def test_a_full_policy_is_read_and_compared_with_another(capped, box, text):
    assert 220_000 < len(text) <= 256 * 1024
    try:
        for name in ("full", "twin"):
            capped.client.policies.save(name, text)
        box.use_policy("full")
        runner = {"Authorization": f"Bearer {capped.client.tokens.create('runner').secret}"}
        path = f"/v1/sandboxes/{box.thread}/policy"
        assert capped.http.put(path, json={"name": "twin"}, headers=runner).is_success
        box.use_policy("default")
    finally:
        for name in ("full", "twin"):
            (capped.policies / f"{name}.toml").unlink(missing_ok=True)


def test_a_bundle_that_is_included_again_and_again(capped):
    capped.client.bundles.save("wide", listing("allow", "h{}.test", 5000))
    text = listing("include", "wide", 30_000)
    assert capped.http.put("/v1/policies/p?dry_run=true", json={"text": text}).is_success
    (capped.policies / "bundles/wide.toml").unlink()


BROKEN_POLICIES = {
    "256 KiB": "#" * 8_000_000,
    "nested too deeply": "allow = " + "[" * 100_000,
    "127 parts": "a." * 100_000 + "a = 1",
    "Unknown key": "a" * 250_000 + " = 1",
}


@pytest.mark.parametrize("cause", BROKEN_POLICIES)
def test_a_policy_past_its_limits(capped, cause):
    with pytest.raises(errors.Invalid, match=cause):
        capped.client.policies.save("broken", BROKEN_POLICIES[cause])
    assert not (capped.policies / "broken.toml").exists()


def test_preview_links_and_grants(box):
    box.wake()
    for most, make in ((100, box.preview), (1000, lambda n: box.network.allow(f"h{n}.test"))):
        for n in range(1, most + 1):
            make(n)
        for n in range(most + 1, most + 100):
            with pytest.raises(errors.TooMany, match=str(most)):
                make(n)
    assert len(box.network.grants()) == 1000
    box.network.revoke("h1.test"), box.revoke_previews(1)
    assert box.network.allow("room.test") and box.preview(1)


def test_a_head_on_its_way_out(box, web):
    box.network.allow(host := f"origin.test:{web.port}")
    for size, expected in ((60_000, "hello from the origin"), (900_000, "sandboxd: ")):
        box.files.write("headers", "".join(f"A{n}: {'a' * (size // 50)}\n" for n in range(50)))
        assert expected in box.exec(["curl", "-sH", "@headers", host]).stdout
    assert len(web.seen) == 1


HELLO = """
import socket, sys
from contextlib import suppress
port, padding = map(int, sys.argv[1:])
def vector(size, data): return len(data).to_bytes(size, "big") + data
name = bytes(2) + vector(2, vector(2, bytes(1) + vector(2, b"origin.test")))
extensions = vector(2, name + b"\\0\\x15" + vector(2, bytes(min(padding, 60_000))))
body = b"\\3\\3" + bytes(36) + extensions + bytes(max(0, padding - 60_000))
hello = b"\\1" + vector(3, body)
records = (b"\\x16\\3\\1" + vector(2, hello[at : at + 9999]) for at in range(0, len(hello), 9999))
with socket.create_connection(("origin.test", port)) as sock, suppress(OSError):
    sock.sendall(b"".join(records))
    sock.shutdown(socket.SHUT_WR)
    sock.makefile("rb").read()
"""


def test_a_client_hello(box, echo):
    box.network.allow(f"origin.test:{echo.port}")
    for padding in (16_000_000, 60_000):
        assert box.exec(["python", "-c", HELLO, str(echo.port), str(padding)]).exit_code == 0
    assert 60_000 < sum(map(len, echo.seen)) < 61_000
    assert [entry.verdict for entry in box.network.log()].count("deny") == 1


# It sends one WebSocket message, of the size that the path gives.
SENDER = """
require("http").createServer((_, response) => response.end()).on("upgrade", (request, socket) => {
  const key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const accept = require("crypto").createHash("sha1").update(key).digest("base64");
  const size = Number(request.url.slice(1)), frame = Buffer.alloc(10 + size);
  frame.set([0x82, 127]), frame.writeUInt32BE(size, 6);
  socket.on("error", () => {}).on("data", () => socket.destroy());
  socket.write("HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n" +
    `Sec-WebSocket-Accept: ${accept}\\r\\n\\r\\n`);
  socket.write(frame);
}).listen(8000, "localhost");
"""


def test_a_previews_messages_and_hosts(capped, box):
    serve(box, ["node", "-e", SENDER], 8000)
    link = box.preview(8000)

    def receive(size):
        sock = socket.create_connection(("127.0.0.1", capped.settings["port"]))
        with connect(f"ws{link.url[4:]}{size}", sock=sock, max_size=None) as browser:
            return len(browser.recv())

    assert receive(16 * MIB) == 16 * MIB
    with pytest.raises(ConnectionClosed, match="1009"):
        receive(500 * MIB)
    for n in range(200):
        box.network.allow(f"h{n}.test")
    assert fetch(capped, link).headers["content-security-policy"].count("https://") == 50
