"""Routes for a sandbox as a whole."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query

from sandboxd.access import tokens as access
from sandboxd.api.services import SANDBOX, Services, Thread
from sandboxd.config.templates import DEFAULT, Template
from sandboxd.errors import Conflict
from sandboxd.protocol.records import NAME_PATTERN, Page, Role, SandboxInfo, TemplateInfo, Usage

TemplateName = Annotated[str | None, Query(max_length=128)]


def choose_template(services: Services, name: str) -> Template:
    """A runner gets no looser policy by way of a template."""
    template, usual = services.sandboxes.template(name), services.sandboxes.template(DEFAULT)
    services.gate.permissions.check_choice(usual.policy, template.policy, access.has(Role.BUILDER))
    return template


def add_routes(router: APIRouter, services: Services) -> None:
    sandboxes = services.sandboxes

    @router.get("/v1/sandboxes")
    async def list_sandboxes(
        after: str = "", limit: Annotated[int, Query(ge=1, le=1000)] = 100
    ) -> Page[SandboxInfo]:
        """In the order of their thread ids."""
        rest = sandboxes.listed(after, limit + 1)
        page = [sandbox.info() for sandbox in rest[:limit]]
        return Page(page, page[-1].thread if len(rest) > limit else None)

    @router.get(SANDBOX)
    async def inspect_sandbox(thread: Thread) -> SandboxInfo:
        """This neither makes the sandbox nor wakes it."""
        return (await sandboxes.get(thread)).info()

    @router.put(SANDBOX)
    async def wake_sandbox(
        thread: Thread,
        template: TemplateName = None,
        project: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    ) -> SandboxInfo:
        """Make the sandbox, or wake it, ahead of its use. A project's sandboxes share /project."""
        chosen = choose_template(services, template) if template else None
        project_id = sandboxes.project_id(project) if project else None
        sandbox = await sandboxes.open(thread, chosen, project_id)
        if chosen and chosen.name != sandbox.template.name:
            raise Conflict(f"Thread {thread!r} has the template {sandbox.template.name!r} already.")
        if project_id and project_id != sandbox.template.project:
            raise Conflict(f"Thread {thread!r} was made outside the project {project!r}.")
        async with sandbox.use():
            return sandbox.info()

    @router.post(SANDBOX + "/sleep")
    async def sleep_sandbox(thread: Thread, deep: bool = False) -> SandboxInfo:
        """Freeze it, or with `deep` stop it, which frees its memory and ends its processes."""
        sandbox = await sandboxes.get(thread)
        await sandbox.sleep(deep)
        return sandbox.info()

    @router.delete(SANDBOX, status_code=204)
    async def delete_sandbox(thread: Thread, with_project: bool = False) -> None:
        """With its processes, working files and grants. A project's last takes `with_project`."""
        await sandboxes.delete(thread, with_project)

    @router.get("/v1/usage")
    async def list_usage() -> Page[Usage]:
        """This wakes none. A sleeping sandbox shows its last figures."""
        everyone = sandboxes.listed()
        await asyncio.gather(*(sandbox.measure(disk=True) for sandbox in everyone))
        budget = services.checkpoints.budget
        return Page([sandbox.usage(await budget.used(sandbox)) for sandbox in everyone])

    @router.get("/v1/templates")
    async def list_templates() -> Page[TemplateInfo]:
        shown = set(TemplateInfo.__annotations__)
        return Page(
            [TemplateInfo(**t.model_dump(include=shown)) for t in sandboxes.templates.values()]
        )
