"""pydantic-ai's own conformance suite."""

import pytest
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from sandboxd import AsyncClient
from sandboxd.integrations.pydantic_ai import SandboxdWorkspace

pytestmark = pytest.mark.anyio


@pytest.fixture
async def client(daemon):
    async with AsyncClient(daemon.url, daemon.token) as made:
        yield made
        for info in await made.sandboxes():
            if info.thread.startswith("pydantic-"):
                await made.sandbox(info.thread).delete()


class TestWorkspace(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, client):
        return SandboxdWorkspace(client)

    @pytest.fixture
    def fresh_backend(self, client):
        return lambda: SandboxdWorkspace(client)

    @pytest.fixture
    def attach_backend(self, client):
        return lambda ref: SandboxdWorkspace(client, ref)

    @pytest.fixture
    def destroy_environment(self, client):
        return lambda backend: client.sandbox(backend.ref.id).delete()
