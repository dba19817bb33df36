"""`python -m tests.faults.broken FLAW serve`: a daemon with a flaw that the harness must find."""

import secrets
import sys
from contextlib import suppress
from dataclasses import replace

from sandboxd.egress.approvals import permissions
from sandboxd.egress.approvals.grants import Grants
from sandboxd.egress.rules.policy import Decision
from sandboxd.runtime.docker.runtime import DockerRuntime
from sandboxd.sandboxes.calls import commands
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox
from sandboxd_agent import cli
from sandboxd_agent.loop import inbox
from sandboxd_agent.loop.runs import Runs


def forgets_revocations():
    async def erase(*_):
        pass

    Grants.erase = erase


def ignores_grants():
    def decide(policy, _, target, __):
        return Decision("allow", "anything", hosts_entry=policy.hosts_entry(target.host))

    permissions.decide = decide


def ignores_ids():
    real = commands.run
    commands.run = lambda box, token, given: real(
        box, token, given.model_copy(update={"id": secrets.token_hex()})
    )


def writes_files_to_memory():
    real = Sandbox.ask

    def ask(sandbox, kind, call, *body, **arguments):
        if call == "write":
            arguments["path"] = arguments["path"].replace("files/", "/dev/shm/")
        return real(sandbox, kind, call, *body, **arguments)

    Sandbox.ask = ask


def loses_messages():
    real = inbox.add

    async def add(thread, *arguments, **given):
        message = await real(thread, *arguments, **given)
        if message.text.endswith(("3", "7")):
            await inbox.save(thread, [replace(message, state="removed")])
        return message

    inbox.add = add


def leaves_runs():
    async def resume(*_):
        pass

    Runs.resume = resume


def leaves_volumes():
    async def remove(self, id):
        with suppress(Exception):
            self._api.remove_container(self.container_name(id), force=True)

    DockerRuntime.remove = remove


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    cli.main()
