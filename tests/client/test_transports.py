"""Both transports against small servers and proxies on loopback. No sandbox is needed."""

import asyncio
import inspect
import json
import os
import select
import socket
import ssl
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler

import pytest

from sandboxd import AsyncClient, Client, errors
from sandboxd.cli.websocket import open_websocket
from sandboxd.client import daemon_api
from sandboxd.client.proxies import proxy_for
from tests.harness.origin import serving

NO_ITEMS = {"items": [], "next": None}
LOGIN = "Basic " + b64encode(b"ann:p@ss word").decode()
TOO_LARGE = errors.to_problem(errors.TooLarge("That is too much."))
ENTRY = {"at": "2030-01-01T00:00:00Z", "thread": None, "host": "a.test", "port": 80, "by": None}
ENTRY |= {"verdict": "allow", "rule": "", "count": 1, "sent": 0, "received": 0, "duration": None}


class Scripted(BaseHTTPRequestHandler):
    """Notes each request, and leaves the answer to the server's `script`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append(self)
        self.server.requests.append((self.command, self.path, self.headers))
        self.server.script(self)

    do_POST = do_PUT = do_CONNECT = do_GET

    def answer(self, document=NO_ITEMS, status=200):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def begin_stream(self, *pieces):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def hang(self):
        self.server.over.wait()
        self.close_connection = True

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(script=Scripted.answer, tls=None):
            server = stack.enter_context(serving(Scripted, tls))
            server.script, server.requests, server.over = script, [], threading.Event()
            server.url = f"http://127.0.0.1:{server.port}"
            stack.callback(server.over.set)
            return server

        yield start


@pytest.fixture(params=["blocking", "asynchronous"])
def run(request):
    """Gives `call` a new client, and returns its result. Of a stream it returns all items."""

    def blocking(url, call, **options):
        with Client(url, "secret", **options) as client:
            result = call(client)
            return list(result) if inspect.isgenerator(result) else result

    async def asynchronous(url, call, **options):
        async with AsyncClient(url, "secret", **options) as client:
            result = call(client)
            return [item async for item in result] if inspect.isasyncgen(result) else await result

    if request.param == "blocking":
        return blocking
    return lambda *arguments, **options: asyncio.run(asynchronous(*arguments, **options))


def listing(client):
    return client.sandboxes()


def reading(client):
    return client.sandbox("t").files.read("f")


def writing(client):
    return client.sandbox("t").files.write("f", bytes(30 << 20))


def following(client):
    return client.network.follow_log()


@pytest.mark.parametrize(
    "call",
    [
        listing,
        writing,
        lambda client: client.sandbox("t").exec("true"),
        lambda client: client.sandbox("t").command("c").output(),
        lambda client: client.sandbox("t").command("c").send("x", offset=0),
    ],
)
def test_a_silent_daemon_gives_an_error_and_no_call_is_repeated(run, serve, call):
    server = serve(Scripted.hang)
    with pytest.raises(errors.NoAnswer, match="has sent nothing"):
        run(server.url, call, read_timeout=0.3)
    assert len([path for _, path, _ in server.requests if path != "/healthz"]) == 1


def test_a_daemon_that_falls_silent_within_an_answer_gives_an_error(run, serve):
    def script(handler):
        if handler.path != "/healthz":
            handler.begin_stream(b"half")
        handler.hang()

    with pytest.raises(errors.NoAnswer):
        run(serve(script).url, reading, read_timeout=0.3)


def test_a_slow_call_is_not_cut_while_the_daemon_is_alive(run, serve):
    checked = threading.Semaphore(0)

    def script(handler):
        if handler.path == "/healthz":
            handler.answer({})
            checked.release()
            return
        checked.acquire()
        checked.acquire()
        handler.begin_stream(b"slow")
        checked.acquire()
        handler.wfile.write(b"2\r\nly\r\n0\r\n\r\n")

    server = serve(script)
    assert run(server.url, reading, read_timeout=1) == b"slowly"
    assert len([path for _, path, _ in server.requests if path != "/healthz"]) == 1


def test_a_stream_of_events_that_falls_silent_is_resumed(run, serve, monkeypatch):
    monkeypatch.setattr(daemon_api, "_THREE_PINGS", 1)
    first, second = (json.dumps(ENTRY | {"id": id}).encode() for id in (1, 2))

    def script(handler):
        if handler.headers["Last-Event-ID"] == "1":
            handler.begin_stream(b"id: 2\ndata: %s\n\n: ping\n\n" % second, b"")
        else:
            handler.begin_stream(b": ping\n\ndata: %s\ni" % first, b"d: 1\n", b"\n")
            handler.hang()

    assert [entry.id for entry in run(serve(script).url, following, read_timeout=0.1)] == [1, 2]


def test_a_stream_of_events_that_never_speaks_is_not_resumed(run, serve, monkeypatch):
    monkeypatch.setattr(daemon_api, "_THREE_PINGS", 0.3)
    server = serve(lambda handler: (handler.begin_stream(), handler.hang()))
    with pytest.raises(errors.NoAnswer):
        run(server.url, following, read_timeout=0.1)
    assert len(server.requests) == 1


@pytest.mark.parametrize("framing", [b"Content-Length: 9\r\n", b"Transfer-Encoding: chunked\r\n"])
def test_an_answer_that_is_cut_off_is_an_error(run, serve, framing):
    def script(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n%s\r\n1\r\na\r\n" % framing)
        handler.close_connection = True

    with pytest.raises(errors.ConnectionLost):
        run(serve(script).url, reading)


def test_an_answer_before_the_end_of_the_body_is_read(run, serve):
    def script(handler):
        handler.answer(TOO_LARGE, 413)
        handler.close_connection = True
        while handler.rfile.read1(1 << 20):
            pass

    with pytest.raises(errors.TooLarge):
        run(serve(script).url, writing)


def test_an_error_that_is_not_the_daemons_is_quoted(run, serve):
    server = serve(lambda handler: handler.answer({"message": "No upstream"}, 502))
    with pytest.raises(errors.SandboxdError, match=r"answered 502: .*No upstream"):
        run(server.url, listing)


def test_a_refused_websocket_raises_the_daemons_error(serve):
    server = serve(lambda handler: handler.answer(errors.to_problem(errors.Invalid("Bad.")), 400))
    with pytest.raises(errors.Invalid, match="Bad"):
        open_websocket(Client(server.url, "secret"), "/v1/a")


def test_a_client_may_wait_for_ever_for_a_restart(run, serve):
    def script(handler):
        if len(handler.server.requests) == 1:
            handler.close_connection = True
        else:
            handler.begin_stream(b"")

    assert run(serve(script).url, following, reconnect=float("inf")) == []


def test_an_error_in_the_callers_own_body_is_raised_as_it_is(run, serve):
    def pieces():
        yield b"a"
        raise BrokenPipeError("of my own")

    with pytest.raises(BrokenPipeError, match="of my own"):
        run(serve(Scripted.hang).url, lambda client: client.sandbox("t").files.write("f", pieces()))


def test_connections_have_keep_alive_probes(run, serve, monkeypatch):
    connected, connect, found = [], socket.socket.connect, []

    def noting(sock, address):
        connected.append(sock.dup())
        connect(sock, address)

    def script(handler):
        with connected.pop() as sock:
            found.append(sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
                found.append(sock.getsockopt(socket.IPPROTO_TCP, option))
        handler.answer()

    monkeypatch.setattr(socket.socket, "connect", noting)
    run(serve(script).url, listing)
    enabled, idle, interval, count = found
    assert enabled and idle + interval * count <= 120


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_connections_are_reused_but_not_across_a_fork(serve):
    server = serve()
    with Client(server.url, "secret") as client:
        client.sandboxes()
        if not (child := os.fork()):
            try:
                client.sandboxes()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        client.sandboxes()
    before, in_child, after = server.seen
    assert before is after is not in_child


def test_threads_get_their_own_answers(serve):
    server = serve(lambda handler: handler.answer(handler.path))
    with Client(server.url, "secret") as client, ThreadPoolExecutor(8) as threads:
        answers = threads.map(client.sandbox("t").files.read_text, map(str, range(100)))
        assert all(f"path={n}&" in answer for n, answer in enumerate(answers))


@pytest.mark.parametrize("name", ["HTTP_PROXY", "http_proxy"])
def test_plain_http_goes_through_the_proxy(run, serve, monkeypatch, name):
    proxy = serve()
    monkeypatch.setenv(name, f"http://ann:p%40ss%20word@127.0.0.1:{proxy.port}")
    assert run("http://origin.test:81/base", listing) == []
    [(_, target, headers)] = proxy.requests
    assert target == "http://origin.test:81/base/v1/sandboxes?limit=1000"
    assert (headers["Host"], headers["Proxy-Authorization"]) == ("origin.test:81", LOGIN)
    assert headers["Authorization"] == "Bearer secret"


def test_https_goes_through_a_tunnel(run, serve, monkeypatch, tls, authority):
    daemon = serve(tls=tls)

    def tunnel(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        handler.close_connection = True
        with socket.create_connection(("127.0.0.1", daemon.port)) as onward:
            other = {onward: handler.connection, handler.connection: onward}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    proxy = serve(tunnel)
    monkeypatch.setenv("HTTPS_PROXY", f"ann:p%40ss%20word@127.0.0.1:{proxy.port}")
    with pytest.raises(errors.ConnectionFailed, match="certificate verify failed"):
        run("https://origin.test", listing)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
    # aiohttp reads that variable only when it is imported.
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", ssl.create_default_context())
    assert run("https://origin.test", listing) == []
    method, target, headers = proxy.requests[-1]
    assert (method, target, headers["Proxy-Authorization"]) == ("CONNECT", "origin.test:443", LOGIN)
    assert "Authorization" not in headers
    [(_, target, headers)] = daemon.requests
    assert target.startswith("/v1/") and "Proxy-Authorization" not in headers


def test_a_proxys_refusal_shows_no_password(run, serve, monkeypatch):
    proxy = serve(lambda handler: handler.answer(status=407))
    monkeypatch.setenv("https_proxy", f"http://ann:hunter2@127.0.0.1:{proxy.port}")
    with pytest.raises(errors.ConnectionFailed, match=r"through the proxy: .*407") as caught:
        run("https://origin.test", listing)
    assert "hunter2" not in str(caught.value) and caught.type is errors.ConnectionFailed


def test_the_clis_websockets_use_the_same_proxy(serve, monkeypatch):
    proxy = serve(lambda handler: handler.answer(status=403))
    monkeypatch.setenv("HTTP_PROXY", f"http://ann:p%40ss%20word@127.0.0.1:{proxy.port}")
    with pytest.raises(errors.ConnectionFailed):
        open_websocket(Client("http://origin.test:81", "secret"), "/v1/a")
    [(method, target, headers)] = proxy.requests
    assert (method, target, headers["Proxy-Authorization"]) == ("CONNECT", "origin.test:81", LOGIN)


def test_a_local_daemon_is_reached_directly(run, serve, monkeypatch):
    proxy = serve()
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert run(serve().url, listing) == [] and proxy.requests == []


def test_which_hosts_get_the_proxy(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", "a.test, .b.test,c.test:81, 192.0.2.0/24,2001:db8::1")
    local = ["localhost", "LOCALHOST.", "x.localhost", "127.0.0.2", "127.1", "0.0.0.0", "[::1]"]
    exempt = ["a.test", "x.a.test", "x.b.test", "c.test", "192.0.2.7", "[2001:db8::1]"]
    for host in [*local, "[::ffff:127.0.0.1]", *exempt]:
        assert proxy_for(f"http://{host}:81") is None, host
    for host in ["xa.test", "c.test", "localhost.test", "198.51.100.1", "[2001:db8::2]"]:
        assert proxy_for(f"http://{host}") == "http://proxy.test:3128", host
    assert proxy_for("https://d.test") is None
    monkeypatch.setenv("HTTPS_PROXY", "socks5://proxy.test")
    with pytest.raises(errors.Invalid, match="HTTPS_PROXY must start with http://"):
        proxy_for("https://d.test")
