"""The Docker runtime does in each state what the docstrings of `Runtime` say."""

import asyncio
import secrets

import pytest

from sandboxd.config.templates import Template
from sandboxd.errors import EngineError
from sandboxd.host import engine, image
from sandboxd.protocol.frames import CONTROL
from sandboxd.runtime import Status
from sandboxd.runtime.docker.mounts import Mounts
from sandboxd.runtime.docker.runtime import DockerRuntime

pytestmark = pytest.mark.anyio

RUNNING, FROZEN, STOPPED, MISSING = Status
FAILS = None
OUTCOMES = {
    "create": {RUNNING: FAILS, FROZEN: FAILS, STOPPED: FAILS, MISSING: STOPPED},
    "start": {RUNNING: RUNNING, FROZEN: FAILS, STOPPED: RUNNING, MISSING: FAILS},
    "stop": {RUNNING: STOPPED, FROZEN: STOPPED, STOPPED: STOPPED, MISSING: FAILS},
    "freeze": {RUNNING: FROZEN, FROZEN: FAILS, STOPPED: FAILS, MISSING: FAILS},
    "thaw": {RUNNING: FAILS, FROZEN: RUNNING, STOPPED: FAILS, MISSING: FAILS},
    "discard": dict.fromkeys(Status, MISSING),
    "remove": dict.fromkeys(Status, MISSING),
}


class Trial:
    """One sandbox's id in a runtime that has no daemon around it."""

    def __init__(self, state):
        docker, daemon_id = engine.connect(), secrets.token_hex(8)
        self.runtime = DockerRuntime(docker, daemon_id, daemon_id, Mounts(state, b"", state))
        self.id, self.template = secrets.token_hex(8), Template(image=image.ensure(docker))
        self.connections = asyncio.Queue()

    async def call(self, name):
        more = (self.template, True) if name == "create" else ()
        return await getattr(self.runtime, name)(self.id, *more)

    async def reach(self, status):
        steps = {RUNNING: ["start"], FROZEN: ["start", "freeze"], MISSING: ["discard"]}
        await self.call("remove")
        self.stop_listening = self.runtime.listen(
            self.id, self.connections.put_nowait, lambda: True
        )
        for name in ["create", *steps.get(status, [])]:
            await self.call(name)
        assert await self.call("status") is status


@pytest.fixture
async def trial(tmp_path):
    made = Trial(tmp_path)
    yield made
    await made.call("remove")


@pytest.mark.parametrize("name", OUTCOMES)
async def test_a_call_in_each_state(trial, name):
    for before, after in OUTCOMES[name].items():
        await trial.reach(before)
        if after is FAILS:
            with pytest.raises(EngineError):
                await trial.call(name)
        else:
            await trial.call(name)
        assert await trial.call("status") is (after or before)
        assert await trial.call("has_files") is (name != "remove")
        trial.stop_listening()


async def test_looking_changes_no_state(trial):
    for status in Status:
        await trial.reach(status)
        assert await trial.runtime.survey() == {trial.id: status}
        template = (await trial.call("describe")).template
        assert template == (None if status is MISSING else "default")
        assert await trial.call("owner") is None
        assert await trial.call("last_output") == ""
        assert await trial.call("status") is status
        trial.stop_listening()
    assert not await trial.call("was_never_used")
    await trial.call("remove")
    assert await trial.call("describe") is None


async def test_a_started_guest_connects(trial):
    await trial.reach(RUNNING)
    with await trial.connections.get() as connection:
        connection.setblocking(False)
        assert await asyncio.get_running_loop().sock_recv(connection, 1) == CONTROL
    assert await trial.call("was_never_used") and not trial.runtime.may_be_cut_off(trial.id)
    trial.stop_listening()
