"""What an admitted connection may carry."""

import random
import socket
import socketserver

import pytest

from tests.fuzz import hello
from tests.harness import until
from tests.harness.origin import Echo, Web, serving

TALK = """
import socket, sys, time
s = socket.create_connection((sys.argv[1], int(sys.argv[2])))
s.setsockopt(6, socket.TCP_NODELAY, 1)
data, step = sys.stdin.buffer.read(), int(sys.argv[3])
for at in range(0, len(data), step):
    s.sendall(data[at : at + step])
s.shutdown(1)
sys.stdout.buffer.write(s.makefile("rb").read())
"""


def talk(box, data, host="127.0.0.1", port=3128, step=1 << 20):
    return box.exec(["python", "-c", TALK, host, str(port), str(step)], stdin=data).stdout_bytes


def in_records(data, size):
    pieces = [data[at : at + size] for at in range(5, len(data), size)]
    return b"".join(data[:3] + len(piece).to_bytes(2) + piece for piece in pieces)


def get(host, target="/", more=""):
    return f"GET {target} HTTP/1.1\r\nHost: {host}\r\n{more}\r\n".encode()


@pytest.mark.parametrize("records", [1 << 14, 7], ids=["whole", "in pieces"])
def test_the_server_name_must_be_the_granted_host(box, records):
    box.network.allow("a.web.test")
    with serving(Echo, address=("127.0.80.1", 443)) as server:
        for name in ("b.web.test", None):
            reply = talk(box, in_records(hello(name), records), "a.web.test", 443, step=records)
            assert reply.endswith(bytes([2, 49])) and not server.seen
        good = in_records(hello("A.web.test"), records)
        assert good in talk(box, good, "a.web.test", 443, step=records)


def test_every_plain_request_is_checked(box):
    box.network.allow("a.web.test")
    with serving(Web, address=("127.0.80.1", 80)) as server:
        good, connect = get("a.web.test"), b"CONNECT a.web.test:80 HTTP/1.0\n\n"
        absolute = get("a.web.test", "http://a.web.test/")
        replies = [
            talk(box, good + get("b.web.test"), "a.web.test", 80),
            talk(box, good + get("a.web.test", "http://b.web.test/"), "a.web.test", 80),
            talk(box, connect + good + get("b.web.test")),
            talk(box, absolute + get("b.web.test", "http://b.web.test/")),
            talk(box, absolute + get("b.web.test", "http://a.web.test/")),
        ]
        assert [(r.count(b"hello"), r.count(b"HTTP/1.1 403")) for r in replies] == [(1, 1)] * 5
        smuggling = "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n"
        assert b" 400 " in talk(box, get("a.web.test", more=smuggling), "a.web.test", 80)
        assert [headers["Host"] for _, headers in server.seen] == ["a.web.test"] * 5


def test_half_close_and_a_server_that_speaks_first(box, echo):
    box.network.allow(f"origin.test:{echo.port}")
    assert box.exec(f"head -1 </dev/tcp/origin.test/{echo.port}").stdout == "welcome\n"
    data = b"x" + random.Random(0).randbytes(100_000)
    assert talk(box, data, "origin.test", echo.port) == b"welcome\n" + data + b"goodbye\n"


@pytest.mark.parametrize("route", ["", "-p", "--noproxy '*'"], ids=["http", "connect", "direct"])
def test_a_large_body_goes_and_comes_whole(box, web, route):
    box.network.allow(f"origin.test:{web.port}")
    line = f"curl -sS {route} --data-binary @big origin.test:{web.port} | cmp - big"
    result = box.exec(f"head -c 30000000 /dev/urandom >big; {line}")
    assert (result.exit_code, result.stderr) == (0, "")


def test_revoking_closes_open_tunnels(box, echo):
    box.network.allow(f"origin.test:{echo.port}")
    command = box.start(f"cat </dev/tcp/origin.test/{echo.port}")
    next(iter(command))
    box.network.revoke("origin.test")
    assert "withdrawn" in command.wait().network[0].reason


def test_a_stricter_policy_closes_open_tunnels(box, echo):
    box.network.allow(f"origin.test:{echo.port}")
    command = box.start(f"cat </dev/tcp/origin.test/{echo.port}")
    next(iter(command))
    box.use_policy("offline")
    assert "withdrawn" in command.wait().network[0].reason


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "[::1]", "localhost", "0x7f.1", "2130706433", "a%2eb", "[a.test]"]
)
def test_what_cannot_be_asked_for(box, web, host):
    reply = talk(box, f"CONNECT {host}:{web.port} HTTP/1.1\r\n\r\n".encode())
    assert reply.startswith(b"HTTP/1.1 40") and box.network.pending() == []


def test_no_udp_and_no_dns_query_leaves(box):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        port = server.getsockname()[1]
        box.network.allow(f"origin.test:{port}")
        result = box.exec(f"echo x >/dev/udp/origin.test/{port}; getent ahosts secret.invalid")
        assert result.stdout.startswith("198.18.")
        with pytest.raises(BlockingIOError):
            server.recv(1)
    assert box.exec("ip route; ip -6 route").stdout == "" and box.network.pending() == []


def test_the_users_own_listeners_are_left_alone(box):
    box.start("python -m http.server 8000")
    until(lambda: not box.exec("curl -sf localhost:8000").exit_code)
    assert box.exec("curl -s --noproxy '*' forbidden.test:8000").network[0].status == "refused"


def test_a_server_that_is_down_is_no_refusal(box):
    with serving(Web) as gone:
        box.network.allow(f"origin.test:{gone.port}")
    assert "cannot be reached" in box.exec(f"curl -s origin.test:{gone.port}").stdout


class CompanyProxy(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.seen.append(head.decode())
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nupstream")


def test_an_upstream_proxy(start_daemon, web):
    with serving(CompanyProxy) as proxy:
        daemon = start_daemon(upstream_proxy=f"http://me:p%40ss@127.0.0.1:{proxy.port}")
        box = daemon.client.sandbox("t")
        for host in ("far.invalid", "far.invalid:22", f"origin.test:{web.port}"):
            box.network.allow(host)
        assert box.exec("cat </dev/tcp/far.invalid/22").stdout == "upstream"
        assert box.exec("curl -s --noproxy '*' far.invalid/a").stdout == "upstream"
        assert "hello" in box.exec(f"curl -s origin.test:{web.port}").stdout
    lines = [head.partition(" HTTP")[0] for head in proxy.seen]
    assert lines == ["CONNECT far.invalid:22", "GET http://far.invalid/a"]
    assert all("Proxy-Authorization: Basic bWU6cEBzcw==" in head for head in proxy.seen)
    assert "p%40ss" not in box.exec("env").stdout


def test_one_connection_to_the_proxy_serves_several_hosts(box, web):
    for name in "ab":
        box.network.allow(f"{name}.test:{web.port}")
    result = box.exec(["curl", "-sw", " %{num_connects}\n", f"{{a,b,b,a}}.test:{web.port}"])
    assert result.stdout.splitlines() == [f"hello from the origin {n}" for n in (1, 0, 0, 0)]


def test_a_request_is_written_anew(box, web):
    host = f"origin.test:{web.port}"
    box.network.allow(host)
    talk(box, get(host, f"http://{host}/x", "Connection: Host, Upgrade\r\nUpgrade: h2c\r\n"))
    assert [(path, dict(headers)) for path, headers in web.seen] == [("/x", {"Host": host})]


def test_a_connection_goes_on_after_a_large_response(box, web):
    box.network.allow(host := f"origin.test:{web.port}")
    web.files = {"/large": bytes(3_000_000), "/small": b"x"}
    report = "%{size_download} %{num_connects}\n"
    result = box.exec(["curl", "-so/dev/null", "-w", report, host + "/{large,large,small}"])
    assert result.stdout.splitlines() == ["3000000 1", "3000000 0", "1 0"]


class Upgrading(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.seen.extend(iter(self.rfile.readline, b"\r\n"))
        self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\nfirst ")
        self.wfile.write(self.rfile.read())


def test_an_accepted_upgrade_opens_a_tunnel(box):
    with serving(Upgrading) as server:
        box.network.allow(host := f"origin.test:{server.port}")
        request = get(host, more="Upgrade: websocket\r\n")
        assert talk(box, request + b"frames", "origin.test", server.port).endswith(b"first frames")


def test_a_declined_upgrade_opens_no_tunnel(box, web):
    host = f"origin.test:{web.port}"
    box.network.allow(host)
    requests = get(host, more="Upgrade: websocket\r\n") + get("b.test")
    assert b" 403 " in talk(box, requests, "origin.test", web.port) and len(web.seen) == 1
