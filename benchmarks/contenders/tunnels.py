"""What the tunnel rows share: nginx on loopback as the origin, and `curl -p` as the client."""

import socket
import statistics
import time

import docker

HUGE = 1_000_000_000
NGINX = """
truncate -s {huge} /srv/huge; truncate -s 1000 /srv/small
echo 'daemon off; events {{}} http {{ access_log off; sendfile on;
  server {{ listen 127.0.0.1:{port}; root /srv; }} }}' >/tmp/nginx.conf
exec nginx -c /tmp/nginx.conf
"""


def serve(stack, image, script):
    """In a container on the host's network. Returns it and the port that the script listens on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["bash", "-c", script.format(port=port, huge=HUGE)]
    container = docker.from_env().containers.run(image, command, detach=True, network_mode="host")
    stack.callback(container.remove, force=True)
    for _ in range(300):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return container, port
        time.sleep(0.1)
    raise TimeoutError(container.logs())


def origin(stack, image):
    return serve(stack, image, NGINX)[1]


class Rows:
    """For a contender whose `curl(*options, path)` returns curl's output. curl does the timing."""

    def _fetch(self, path, size):
        report = "%{size_download} %{time_total}\n"
        output = self.curl("-sSfp", "-o/dev/null", "-HConnection:close", "-w", report, path)
        lines = [line.split() for line in output.splitlines()]
        assert {line[0] for line in lines} == {str(size)}, output
        return statistics.median(float(line[1]) for line in lines) * 1000

    def tunnel(self):
        return self._fetch("huge", HUGE)

    def new_tunnel(self):
        return self._fetch("small?[1-200]", 1000)


class Proxy(Rows):
    """A peer on loopback, without a cache or an access log."""

    script: str

    def __init__(self, stack, peers_image, **_):
        self.origin = origin(stack, peers_image)
        self.container, self.port = serve(stack, peers_image, self.script)

    def curl(self, *arguments):
        *options, path = arguments
        route = [f"-x127.0.0.1:{self.port}", f"http://127.0.0.1:{self.origin}/{path}"]
        return self.container.exec_run(["curl", *options, *route]).output.decode()
