"""Real programs get through, whether or not they read the proxy variables."""

import json
import threading
from contextlib import contextmanager

import pytest
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy
from websockets.sync.server import serve

from tests.conftest import POLICY
from tests.harness import ROOT, packages, until
from tests.harness.containers import derived_image
from tests.harness.daemon import Daemon

testcontainers_config.ryuk_disabled = True  # It would be pulled from a registry.
pytestmark = pytest.mark.timeout(600)  # The first test builds an image.


@pytest.fixture(scope="module")
def full_image():
    return derived_image(ROOT / "tests/harness/image", "sandboxd-tests")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, full_image, authority):
    settings = {"image": full_image, "ca_bundle": authority.path, "allow_root": True}
    with Daemon(tmp_path_factory.mktemp("daemon"), POLICY, **settings) as made:
        yield made


def allowed_while_waiting(box, line, **options):
    command = box.start(line, timeout=120, **options)
    until(lambda: box.network.pending() or not command.info().running)
    assert command.info().running, command.wait()
    box.network.answer(box.network.pending()[0].id, True)
    result = command.wait()
    assert (result.exit_code, result.network) == (0, []), result
    return result.stdout


AIOHTTP = """python -c 'import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session:
        print(%s)
asyncio.run(main())'"""


@pytest.mark.parametrize(
    "line",
    [
        "curl -sS $URL",
        "curl -sS --noproxy '*' $URL",
        "wget -qO- $URL",
        "python -c 'import os, requests; print(requests.get(os.environ[\"URL\"]).text)'",
        AIOHTTP % 'await (await session.get(__import__("os").environ["URL"])).text()',
        "node -e 'fetch(process.env.URL).then(r => r.text()).then(console.log)'",
    ],
    ids=["curl", "curl direct", "wget", "requests", "aiohttp", "node"],
)
def test_https(box, secure_web, line):
    env = {"URL": f"https://origin.test:{secure_web.port}/"}
    assert allowed_while_waiting(box, line, env=env).strip() == "hello from the origin"


def test_pip_asks_in_each_thread(new_box, secure_web):
    secure_web.files = packages.pip_index()
    line = f"pip install -qi https://origin.test:{secure_web.port} tiny"
    for box in (new_box(), new_box()):
        allowed_while_waiting(box, line)
        assert box.exec("python -c 'import tiny; print(tiny.x)'").stdout == "42\n"


def test_npm(box, secure_web):
    url = f"https://origin.test:{secure_web.port}"
    secure_web.files = packages.npm_index(url)
    allowed_while_waiting(box, f"npm install --no-audit --registry {url} tiny")
    assert box.exec("node -p 'require(\"tiny\").x'").stdout == "42\n"


def test_apt(box, web):
    web.files = packages.apt_index(box)
    allowed_while_waiting(
        box,
        "rm -f /etc/apt/sources.list.d/*;"
        f" echo 'deb [trusted=yes] http://origin.test:{web.port} ./' >/etc/apt/sources.list;"
        " apt-get update && apt-get install -y tiny",
        user="root",
    )
    assert box.files.read("/usr/share/tiny") == b"42\n"


def test_git_over_https(box, secure_web, tmp_path):
    secure_web.files = packages.git_files(tmp_path)
    line = f"git clone -q https://origin.test:{secure_web.port}/ clone && cat clone/x"
    assert allowed_while_waiting(box, line) == "42\n"


@contextmanager
def server(image, port, script, ready):
    container = DockerContainer(image, command=["bash", "-c", script])
    container.ports[port] = ("127.0.0.1", None)
    with container.waiting_for(LogMessageWaitStrategy(ready)):
        yield container.get_exposed_port(port)


def test_git_over_ssh(box, full_image):
    key = box.exec("ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; cat .ssh/*.pub").stdout
    script = (
        f"({packages.GIT_REPOSITORY}); mkdir -p /root/.ssh /run/sshd;"
        f" echo '{key}' >/root/.ssh/authorized_keys; exec /usr/sbin/sshd -De"
    )
    with server(full_image, 22, script, "Server listening") as port:
        line = f"git clone -q ssh://root@origin.test:{port}/home/user/repo && cat repo/x"
        env = {"GIT_SSH_COMMAND": "ssh -o StrictHostKeyChecking=accept-new"}
        assert allowed_while_waiting(box, line, env=env) == "42\n"


def test_psql(box, full_image):
    script = (
        "cd /etc/postgresql/*/main; echo 'host all all all trust' >pg_hba.conf; exec runuser -u"
        " postgres -- /usr/lib/postgresql/*/bin/postgres -h '*' --config-file=$PWD/postgresql.conf"
    )
    with server(full_image, 5432, script, "ready to accept") as port:
        line = f"psql -h origin.test -p {port} -U postgres -Atc 'select 6 * 7'"
        assert allowed_while_waiting(box, line) == "42\n"


@pytest.mark.parametrize("scheme", ["ws", "wss"])
def test_a_websocket(box, tls, scheme):
    context = tls if scheme == "wss" else None
    with serve(lambda socket: socket.send("42"), "127.0.0.1", 0, ssl=context) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        url = f"{scheme}://origin.test:{origin.socket.getsockname()[1]}"
        line = AIOHTTP % f'await (await session.ws_connect("{url}")).receive_str()'
        assert allowed_while_waiting(box, line) == "42\n"


def test_an_image_without_nft_has_the_proxy_alone(daemon, start_daemon, web, tmp_path):
    (tmp_path / "Dockerfile").write_text("ARG BASE\nFROM $BASE\nRUN rm /usr/sbin/nft\n")
    name = derived_image(tmp_path, "sandboxd-tests")
    box = start_daemon(image=name).client.sandbox("t")
    assert "hello" in allowed_while_waiting(box, f"curl origin.test:{web.port}")
    assert box.exec(f"curl --noproxy '*' origin.test:{web.port}").exit_code == 6
    report = daemon.cli("doctor", "--json", env=daemon.env | {"SANDBOXD_IMAGE": name})
    assert [f["level"] for f in json.loads(report.stdout) if "nft" in f["detail"]] == ["warning"]
