"""Use cases for a sandbox as a whole: making, listing, sleeping and deleting."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from sandboxd.access.caller import Caller, takes
from sandboxd.config.templates import DEFAULT, Template
from sandboxd.egress.approvals.permissions import Permissions
from sandboxd.errors import Conflict, NotFound, suggestion
from sandboxd.protocol.records import NAME_PATTERN, Page, Role, SandboxInfo, TemplateInfo, Usage
from sandboxd.sandboxes.checkpoints.keeper import Checkpoints
from sandboxd.sandboxes.lifecycle.manager import Sandboxes

from .inputs import PageSize, TemplateName, Thread

Project = Annotated[str | None, Field(pattern=NAME_PATTERN)]


def choose_template(
    caller: Caller, name: str, templates: dict[str, Template], permissions: Permissions
) -> Template:
    """Find a template. A runner can use only those that allow no more than the default one does."""
    if not (template := templates.get(name.strip().lower())):
        raise NotFound(f"There is no template {name!r}. {suggestion(name, templates)}")
    permissions.check_choice(templates[DEFAULT].policy, template.policy, caller.has(Role.BUILDER))
    return template


@dataclass
class SandboxService:
    sandboxes: Sandboxes
    permissions: Permissions
    checkpoints: Checkpoints

    @takes(Role.VIEWER)
    async def list_sandboxes(
        self, caller: Caller, after: str = "", limit: PageSize = 100
    ) -> Page[SandboxInfo]:
        """List the workspace's sandboxes in the order of their thread ids."""
        found = self.sandboxes.directory.in_workspace(caller.workspace, after, limit + 1)
        page = [sandbox.info() for sandbox in found[:limit]]
        return Page(page, page[-1].thread if len(found) > limit else None)

    @takes(Role.VIEWER)
    async def inspect_sandbox(self, caller: Caller, thread: Thread) -> SandboxInfo:
        """Describe a sandbox, without making it or waking it."""
        return (await self.sandboxes.get(caller, thread)).info()

    @takes(Role.RUNNER)
    async def wake_sandbox(
        self, caller: Caller, thread: Thread, template: TemplateName = None, project: Project = None
    ) -> SandboxInfo:
        """Make a sandbox, or wake it, ahead of its use. A project's sandboxes share /project."""
        chosen = None
        if template:
            chosen = choose_template(caller, template, self.sandboxes.templates, self.permissions)
        project_id = self.sandboxes.project_id(caller.workspace, project) if project else None
        sandbox = await self.sandboxes.open(caller, thread, chosen, project_id)
        if chosen and chosen.name != sandbox.template.name:
            present = sandbox.template.name
            raise Conflict(f"Sandbox {thread!r} has the template {present!r} already.")
        if project_id and project_id != sandbox.template.project:
            raise Conflict(f"Sandbox {thread!r} was made outside the project {project!r}.")
        async with sandbox.use():
            return sandbox.info()

    @takes(Role.RUNNER)
    async def sleep_sandbox(
        self, caller: Caller, thread: Thread, deep: bool = False
    ) -> SandboxInfo:
        """Freeze a sandbox. With `deep`, stop it, which frees its memory and ends its processes."""
        sandbox = await self.sandboxes.get(caller, thread)
        await sandbox.sleep(deep)
        return sandbox.info()

    @takes(Role.RUNNER)
    async def delete_sandbox(
        self, caller: Caller, thread: Thread, with_project: bool = False
    ) -> None:
        """Delete a sandbox with its processes, files, checkpoints and grants.

        The last sandbox of a project takes the project's files along, so it needs `with_project`.
        """
        await self.sandboxes.delete(caller, thread, with_project)

    @takes(Role.VIEWER)
    async def list_usage(self, caller: Caller) -> Page[Usage]:
        """List what each sandbox uses. This wakes none: a sleeping one shows its last figures."""
        sandboxes = self.sandboxes.directory.in_workspace(caller.workspace)
        await asyncio.gather(*(sandbox.measure(disk=True) for sandbox in sandboxes))
        budget = self.checkpoints.budget
        return Page([sandbox.usage(await budget.used(sandbox)) for sandbox in sandboxes])

    @takes(Role.VIEWER)
    async def list_templates(self, caller: Caller) -> Page[TemplateInfo]:
        shown, templates = set(TemplateInfo.__annotations__), self.sandboxes.templates.values()
        return Page([TemplateInfo(**template.model_dump(include=shown)) for template in templates])
