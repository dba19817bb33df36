"""Reads what a checkpoint holds beside files: Python variables, and the image's deleted paths."""

from pydantic import BaseModel

from sandboxd.errors import TooLarge
from sandboxd.protocol.layout import SAVED_VARIABLES
from sandboxd.sandboxes.lifecycle.sandbox import Notices, Sandbox
from sandboxd.sandboxes.link.call import GuestCall
from sandboxd.storage.content.intake import Intake

from .entries import DELETED, VARIABLES, Entry


class _SavedVariables(BaseModel):
    """The guest's answer: the file that it saved the variables in, and what it left out."""

    path: str | None
    notices: Notices


async def _take_in(sandbox: Sandbox, call: GuestCall, intake: Intake, path: str) -> Entry:
    """Store what the guest sends, and return its entry. If it sends nothing, that is a removal."""
    room = 2 * sandbox.template.disk
    async for _, payload in call.frames():
        if (room := room - len(payload) - 1) < 0:
            raise TooLarge("The sandbox sent more than its disk can hold.")
        await intake.write(payload)
    digest, size = await intake.end()
    return Entry(path, "file", size=size, digest=digest) if size else Entry(path)


async def read_deleted(sandbox: Sandbox, intake: Intake) -> Entry:
    """Store the list of the image's files that have been deleted, and return its entry.

    A guest cannot see what its image had, so it is sent a listing of the image.
    """
    listing = await sandbox.context.runtime.list_image(sandbox.id)
    async with sandbox.link.call("send_deleted", listing) as call:
        return await _take_in(sandbox, call, intake, DELETED)


async def read_variables(sandbox: Sandbox, intake: Intake) -> tuple[Entry, list[str]]:
    """Store the Python variables. Return their entry, and notices of what was left out.

    The daemon never unpickles them.
    """
    link, copy = sandbox.link, f"{SAVED_VARIABLES}-copy"
    saved = await link.ask(_SavedVariables, "save_variables", path=copy)
    if not saved.path:
        return Entry(VARIABLES), saved.notices
    async with link.call("read", path=saved.path, offset=0, length=None) as call:
        entry = await _take_in(sandbox, call, intake, VARIABLES)
    if saved.path == copy:
        await link.ask(dict, "remove", path=copy, recursive=False)
    return entry, saved.notices
