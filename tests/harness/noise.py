"""Ways for one sandbox to be a bad neighbour to the others.

Each is a context manager that makes its noise until the block ends, and checks that the limit which
should contain the noise holds.
"""

import os
import random
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from sandboxd import errors

from . import until
from .origin import Echo, serving

_CONNECT = """
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = []
for _ in range(2000):
    sock = socket.create_connection(("127.0.0.1", 3128))
    try:
        sock.sendall(b"CONNECT origin.test:%s HTTP/1.1\\r\\n\\r\\n" % sys.argv[1].encode())
        held += [sock] * (b" 200 " in sock.recv(100))
    except OSError:
        pass
print(len(held), flush=True)
sys.stdin.read()
"""


@contextmanager
def endless_output(daemon, box):
    command = box.start("yes")
    until(lambda: command.info().stdout_size > 50 << 20)
    yield
    command.kill()
    result = command.wait()
    assert result.truncated and len(result.stdout) < 11 << 20


def require_process_limit(box, most):
    """Assert that the sandbox may have only `most` processes, so a fork bomb spares the host."""
    limit = box.exec("cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max").stdout
    assert limit == f"{most}\n"


@contextmanager
def fork_bomb(daemon, box):
    require_process_limit(box, 1024)
    box.start("bomb() { bomb | bomb & }; bomb; sleep 600")
    container = daemon.container(box)
    until(lambda: container.stats(stream=False, one_shot=True)["pids_stats"]["current"] > 600)
    yield
    assert box.exec("echo alive").stdout == "alive\n"


@contextmanager
def many_connections(daemon, box):
    """Open more connections through the proxy than one sandbox may have."""
    with serving(Echo) as server:
        box.network.allow(f"origin.test:{server.port}")
        command = box.stream(["python", "-c", _CONNECT, str(server.port)], stdin_open=True)
        assert next(iter(command)).text.strip() == "1024"
        yield
        command.kill()


@contextmanager
def deaf_reader(daemon, box):
    """Ask for a command's endless output, and read none of it."""
    command = box.stream("yes")
    with daemon.http.stream("GET", f"/v1/sandboxes/{box.thread}/commands/{command.id}/output"):
        until(lambda: command.info().stdout_size > 1 << 20)
        yield
        assert command.info().stdout_size < 64 << 20
    command.kill()


@contextmanager
def garbage(daemon, box):
    """Send random bytes to the daemon's socket for this sandbox, as a hijacked guest could.

    Ordinary code in the sandbox cannot reach that socket, so the bytes are sent from the host.
    """
    link = daemon.state / "links" / box.wake().container.removeprefix("sandboxd-")
    directory, stop, chance = os.open(link, os.O_PATH), threading.Event(), random.Random(0)

    def send():
        while not stop.is_set():
            with socket.socket(socket.AF_UNIX) as sock, suppress(OSError):
                sock.settimeout(1)
                sock.connect(f"/proc/self/fd/{directory}/socket")
                purpose = chance.choice([b"C", b"W", b"T", b"T\0\0\0\0\0", b""])
                sock.sendall(purpose + chance.randbytes(chance.choice([1, 100, 100_000])))

    (sender := threading.Thread(target=send)).start()
    try:
        with pytest.raises(errors.SandboxFailed):
            until(lambda: box.exec("true").exit_code)
        yield
    finally:
        stop.set()
        sender.join()
        os.close(directory)


NOISES = [endless_output, fork_bomb, many_connections, deaf_reader, garbage]
