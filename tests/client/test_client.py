import asyncio
import subprocess
import sys

import pytest

from sandboxd import AsyncClient, Client, errors


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_two_clients_have_the_same_names(daemon):
    def parts(client):
        box = client.sandbox("t")
        found = [
            client,
            client.tokens,
            client.bundles,
            client.team,
            client.library,
            client.thread("t"),
        ]
        found += [box, box.files, box.network, box.checkpoints, box.command("c")]
        return [public(part) for part in found]

    assert parts(daemon.client) == parts(AsyncClient(daemon.url, daemon.token))


def test_importing_the_package_is_enough_to_find_its_names():
    code = "import sandboxd; sandboxd.errors.NotFound; assert 'Client' in dir(sandboxd)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_asynchronous_client(daemon, box, tmp_path):
    async def use():
        async with AsyncClient(daemon.url, daemon.token) as client:
            mine = client.sandbox(box.thread)
            results = await asyncio.gather(*(mine.exec(f"echo {n}") for n in range(50)))
            assert [int(result.stdout) for result in results] == list(range(50))
            data = b"0123456789" * 1_000_000
            await mine.files.write("d/a", data)
            await mine.files.download("d", tmp_path / "d")
            await mine.files.upload(tmp_path / "d/a", "b")
            assert b"".join([chunk.data async for chunk in await mine.stream("cat b")]) == data
            with pytest.raises(FileNotFoundError):
                await mine.files.read("missing")
            with pytest.raises(PermissionError):
                await mine.files.write("/etc/a", data)

    asyncio.run(use())


def test_it_finds_the_daemon(daemon, monkeypatch, tmp_path):
    for name in ("SANDBOXD_URL", "SANDBOXD_TOKEN", "SANDBOXD_STATE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(daemon.home))
    assert Client().token == daemon.token
    with pytest.raises(errors.ConnectionFailed, match="SANDBOXD_TOKEN"):
        Client("http://elsewhere.test")  # The local token goes to no other address.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with pytest.raises(errors.ConnectionFailed, match="sandboxd serve"):
        Client()
    monkeypatch.setenv("SANDBOXD_URL", daemon.url + "/ ")
    monkeypatch.setenv("SANDBOXD_TOKEN", "wrong\n")
    with pytest.raises(errors.Unauthorized):
        Client().sandboxes()


@pytest.mark.parametrize("wrong", ["latest", 1.5, None, "../../sleep", "a checkpoint"])
def test_what_is_not_a_number_is_no_checkpoint_and_no_port(box, wrong):
    taken = box.checkpoints.take()
    checkpoints = box.checkpoints
    for call in (checkpoints.restore, checkpoints.changes, checkpoints.delete, box.revoke_previews):
        with pytest.raises(errors.Invalid):
            call(taken if wrong == "a checkpoint" else wrong)
    assert checkpoints.list() == [taken]
