"""Checkpoints of a sandbox's working files."""

import builtins

from sandboxd.protocol.records import Change, Checkpoint

from .session import Session


class AsyncCheckpoints:
    def __init__(self, session: Session, sandbox_path: str) -> None:
        self._session, self._path = session, f"{sandbox_path}/checkpoints"

    async def take(
        self,
        label: str = "",
        *,
        full: bool = False,
        if_changed: bool = False,
        automatic: bool = False,
    ) -> Checkpoint:
        """`full` adds the Python variables. `if_changed` may return the latest one instead.

        An `automatic` one is deleted when the thread's history needs the room.
        """
        document = {"label": label, "full": full, "if_changed": if_changed, "automatic": automatic}
        return await self._session.get(Checkpoint, "POST", self._path, document=document)

    async def list(self) -> builtins.list[Checkpoint]:
        return await self._session.items(Checkpoint, self._path)

    async def changes(self, id: int, *, since: int | None = None) -> builtins.list[Change]:
        """How a checkpoint differs from another, by default the one before it."""
        return await self._session.items(Change, f"{self._path}/{id:d}/changes", since=since)

    async def restore(self, id: int) -> Checkpoint:
        """This ends all processes. Returns the checkpoint that is taken first, to undo it with."""
        return await self._session.get(Checkpoint, "POST", f"{self._path}/{id:d}/restore")

    async def delete(self, id: int) -> None:
        await self._session.call("DELETE", f"{self._path}/{id:d}")
