"""What a checkpoint holds beside files: Python variables, and what is gone from the image."""

from pydantic import BaseModel

from ..content.intake import Intake
from ..errors import TooLarge
from ..guest import SAVED_VARIABLES
from ..sandboxes.sandbox import Notices, Sandbox
from .entries import DELETED, VARIABLES, Entry


class _Saved(BaseModel):
    path: str | None
    notices: Notices


async def read_deleted(sandbox: Sandbox, intake: Intake) -> Entry:
    """Only the engine can see the image's files once they are deleted."""
    if not (deleted := await sandbox.site.runtime.deleted(sandbox.id)):
        return Entry(DELETED)
    digest, size = await intake.add(f"{path}\0".encode() for path in sorted(deleted))
    return Entry(DELETED, "file", size=size, digest=digest)


async def read_variables(sandbox: Sandbox, intake: Intake) -> tuple[Entry, list[str]]:
    """Return their entry, and notices of what was left out. The pickle is never opened here."""
    link, copy = sandbox.link, f"{SAVED_VARIABLES}-copy"
    saved = await link.ask(_Saved, "save_variables", path=copy)
    if not saved.path:
        return Entry(VARIABLES), saved.notices
    room = 2 * sandbox.template.disk
    async with link.call("read", path=saved.path, offset=0, length=None) as call:
        async for _, payload in call.frames():
            if (room := room - len(payload) - 1) < 0:
                raise TooLarge("The sandbox sent more than its disk can hold.")
            await intake.write(payload)
    digest, size = await intake.end()
    if saved.path == copy:
        await link.ask(dict, "remove", path=copy, recursive=False)
    return Entry(VARIABLES, "file", size=size, digest=digest), saved.notices
