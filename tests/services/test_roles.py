"""The services refuse by themselves, so an API that is built on them needs no rules of its own."""

import inspect
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

import sandboxd_agent.services
from sandboxd.access.caller import Caller
from sandboxd.errors import Forbidden
from sandboxd.protocol.records import Role
from sandboxd.services import Services

WITHOUT_A_CALLER = {"health", "follow_preview"}


def use_cases(parts):
    daemon, agent = Services(*[parts] * 6), sandboxd_agent.services.Services(*[parts] * 4)
    for service in (*vars(daemon).values(), *vars(agent).values()):
        for name, method in inspect.getmembers(service, inspect.ismethod):
            if not name.startswith("_") and name not in WITHOUT_A_CALLER:
                yield method


def caller(role, workspace="default"):
    return Caller("id", workspace, "member", role, datetime.now(UTC), None)


def test_each_use_case_refuses_a_lower_role_before_it_does_anything():
    parts, roles, refusals = Mock(), list(Role), 0
    for use_case in use_cases(parts):
        for role in roles[: roles.index(use_case.least_role)]:
            with pytest.raises(Forbidden, match=f"takes the role {use_case.least_role}"):
                use_case(caller(role))
            refusals += 1
    assert refusals > 90 and parts.mock_calls == []


@pytest.mark.anyio
async def test_what_concerns_the_host_is_refused_to_another_workspaces_admin():
    parts = Mock()
    services, admin = Services(*[parts] * 6), caller(Role.ADMIN, "other")
    agent = sandboxd_agent.services.Services(*[parts] * 4)
    for attempt in (
        services.host.read_metrics(admin),
        services.host.list_strays(admin),
        services.host.adopt_stray(admin, "id", Mock()),
        services.host.remove_stray(admin, "id"),
        services.host.send_state(admin, Mock()),
        services.policies.save_file(admin, "policies", "name", Mock()),
        agent.resources.save_connection(admin, "name", Mock(command=["true"])),
        services.tokens.list_workspaces(admin),
        services.tokens.create_workspace(admin, Mock()),
    ):
        with pytest.raises(Forbidden, match="Only"):
            await attempt
    assert parts.mock_calls == []
