"""The calls about a sandbox's checkpoints."""

from sandboxd.protocol.records import Change, Checkpoint

from .daemon_api import ClientPart


class AsyncCheckpoints(ClientPart):
    """A sandbox's checkpoints, as `box.checkpoints`.

    A checkpoint holds the working files, and all else that differs from the image, as they were at
    one instant. A call that names a checkpoint raises `NotFound` if the sandbox has no such one.
    """

    async def take(
        self,
        label: str = "",
        *,
        full: bool = False,
        if_changed: bool = False,
        automatic: bool = False,
    ) -> Checkpoint:
        """Take a checkpoint, and return it.

        Args:
            label: A description for people, of up to 200 characters.
            full: Whether to save the Python variables too.
            if_changed: Whether to return the latest checkpoint instead, if nothing has changed
                since.
            automatic: Whether the daemon may delete it when the sandbox's checkpoints exceed their
                budget.

        Raises:
            TooLarge: The sandbox has more files or bytes than a checkpoint may hold.
        """
        document = {"label": label, "full": full, "if_changed": if_changed, "automatic": automatic}
        return await self._api.get(Checkpoint, "POST", self._path, document=document)

    async def changes(self, id: int, *, since: int | None = None) -> list[Change]:
        """Return the paths that were added, modified or removed between two checkpoints.

        Args:
            id: The checkpoint to look at.
            since: The checkpoint to compare it with. By default, the one before it.
        """
        return await self._api.items(Change, self._route(id, "changes"), since=since)

    async def list(self) -> list[Checkpoint]:
        """Return the sandbox's checkpoints, oldest first."""
        return await self._api.items(Checkpoint, self._path)

    async def restore(self, id: int) -> Checkpoint:
        """Put the sandbox's files back as a checkpoint has them.

        This ends all processes in the sandbox. The Python variables are kept, as in deep sleep.

        Args:
            id: The checkpoint to go back to.

        Returns:
            A new checkpoint of the files as they were just before. Restoring that one undoes this.

        Raises:
            TooLarge: The checkpoint's files exceed the sandbox's disk limit.
        """
        return await self._api.get(Checkpoint, "POST", self._route(id, "restore"))

    async def delete(self, id: int) -> None:
        """Delete one checkpoint. The other checkpoints and the sandbox's files stay as they are.

        Args:
            id: The checkpoint to delete.
        """
        await self._api.call("DELETE", self._route(id))
