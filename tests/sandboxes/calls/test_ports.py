import random
import socket
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.sync.client import connect

from tests.harness import until

ECHO = """
import socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"hi " + self.rfile.read())
socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Echo).serve_forever()
"""
WEBSOCKET = """
require("http").createServer((request, response) => request.pipe(response))
  .on("upgrade", (request, socket) => {
    const key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    const accept = require("crypto").createHash("sha1").update(key).digest("base64");
    socket.write("HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n" +
      `Sec-WebSocket-Accept: ${accept}\\r\\nSec-WebSocket-Protocol: hmr\\r\\n\\r\\n`);
    socket.once("data", () => socket.write(Buffer.from([0x81, 2, 52, 50])));
  }).listen(8000, "localhost");
"""


def serve(box, command, port):
    box.start(command)
    until(lambda: not box.exec(f": </dev/tcp/localhost/{port}").exit_code)


def fetch(daemon, link, path="/", method="GET", **options):
    headers = {"Host": urlsplit(link.url).netloc}
    return httpx.request(method, daemon.url + path, headers=headers, trust_env=False, **options)


def test_a_link_opens_one_port_wakes_the_sandbox_and_expires(daemon, box):
    box.files.write("a b.txt", "hello")
    serve(box, "python -m http.server", 8000)
    box.network.allow("cdn.test")
    link, brief = box.preview(8000), box.preview(8000, seconds=0.2)
    box.sleep()
    response = fetch(daemon, link, "/a%20b.txt?x=1")
    assert response.text == "hello"
    assert (
        "'self'" in (policy := response.headers["content-security-policy"]) and "cdn.test" in policy
    )
    assert (
        fetch(daemon, link, "/healthz").status_code == 404
    )  # The sandbox's answer, not the API's.
    assert daemon.http.get("/v1/sandboxes", headers={"Origin": link.url[:-1]}).status_code == 403
    assert "Nothing in the sandbox listens" in fetch(daemon, box.preview(3128)).text
    until(lambda: "expired" in fetch(daemon, brief).text)
    box.revoke_previews(8000)
    assert "expired" in fetch(daemon, link).text


def test_bodies_and_websockets(daemon, box):
    serve(box, ["node", "-e", WEBSOCKET], 8000)
    link, data = box.preview(8000), random.Random(0).randbytes(300_000)
    assert fetch(daemon, link, method="POST", content=data).content == data
    sock = socket.create_connection(("127.0.0.1", daemon.settings["port"]))
    with connect(f"ws{link.url[4:]}", sock=sock, subprotocols=["hmr"]) as browser:
        browser.send("hello")
        assert (browser.recv(), browser.subprotocol) == ("42", "hmr")
        box.revoke_previews(8000)
        with pytest.raises(Exception, match="close"):
            browser.recv()


def test_forward(daemon, box):
    box.wake()
    forwarder = daemon.terminal("forward", box.thread, 7000, "--local", 0)
    forwarder.expect(r"127.0.0.1:(\d+) leads")
    address = "127.0.0.1", int(forwarder.match[1])
    with socket.create_connection(address) as client:
        assert client.recv(1) == b""
    forwarder.expect_exact("Nothing in the sandbox listens on port 7000")
    serve(box, ["python", "-c", ECHO], 7000)
    data = random.Random(0).randbytes(5_000_000)
    with socket.create_connection(address) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read() == b"hi " + data
    forwarder.close()
    until(lambda: box.sleep().state == "asleep")
