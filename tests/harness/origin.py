"""Servers on loopback for sandboxes to reach, under names from the policy's [hosts]."""

import os
import socket
import socketserver
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from .containers import helper_container

_FIRST_UNPRIVILEGED_PORT = 1024
_LISTEN_AND_HAND_OVER = """
import socket, sys
listener = socket.create_server((sys.argv[1], int(sys.argv[2])))
with socket.socket(socket.AF_UNIX) as channel:
    channel.connect("/handover/socket")
    socket.send_fds(channel, [b"."], [listener.fileno()])
"""


def _listen(host, port):
    """Return a listening socket. For a port that only root may bind, a container makes it."""
    if port == 0 or port >= _FIRST_UNPRIVILEGED_PORT:
        return socket.create_server((host, port), backlog=256)
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.create_server(f"{directory}/socket", family=socket.AF_UNIX) as handover,
    ):
        command = ["python3", "-c", _LISTEN_AND_HAND_OVER, host, str(port)]
        volumes = [f"{directory}:/handover"]
        with helper_container(command, network_mode="host", volumes=volumes) as output:
            complaint = b"".join(output).decode()
        assert not complaint, complaint
        with handover.accept()[0] as channel:
            _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    os.set_inheritable(descriptors[0], False)
    return socket.socket(fileno=descriptors[0])


class _Server(socketserver.ThreadingTCPServer):
    """A server with `files` for its handler to serve, and a list of what the handler has `seen`."""

    daemon_threads = True

    def __init__(self, handler, tls, address):
        super().__init__(address, handler, bind_and_activate=False)
        self.socket.close()
        self.socket = _listen(*address)
        self.server_address = self.socket.getsockname()
        self.port = self.server_address[1]
        self.files = {}
        self.seen = []
        self._tls = tls

    def finish_request(self, request, address):
        with suppress(OSError):  # Refused clients leave abruptly.
            if self._tls:
                request = self._tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)


@contextmanager
def serving(handler, tls=None, address=("127.0.0.1", 0)):
    """Serve with this handler class until the block ends. `tls` is a server's SSL context."""
    with _Server(handler, tls, address) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Web(BaseHTTPRequestHandler):
    """Answers GET with one of the server's `files` or a greeting, and POST with the body.

    It adds the path and headers of each request that it answers so to the server's `seen`.
    """

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path = self.path.partition("?")[0]
        if self.server.files and path not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files.get(path, b"hello from the origin")
        self.answer(content, "text/html" if path.endswith("/") else "text/plain")

    def do_POST(self):
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, body, kind="text/plain"):
        self.server.seen.append((self.path, self.headers))
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Echo(socketserver.BaseRequestHandler):
    """Greets the client, echoes what it sends, and says goodbye after its half-close."""

    def handle(self):
        self.request.sendall(b"welcome\n")
        while data := self.request.recv(65536):
            self.server.seen.append(data)
            self.request.sendall(data)
        self.request.sendall(b"goodbye\n")
