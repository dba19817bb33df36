"""The calls about the daemon's policy files and bundles."""

from sandboxd.protocol.records import PolicyFile

from .daemon_api import ClientPart


class AsyncPolicyFiles(ClientPart):
    """The daemon's policy files, as `client.policies`, or its bundles, as `client.bundles`."""

    async def list(self) -> list[PolicyFile]:
        """Return the files, each with its text and with its problem if it is broken."""
        return await self._api.items(PolicyFile, self._path)

    async def save(self, name: str, text: str, version: str | None = None) -> PolicyFile:
        """Write a file, which takes effect at once, and return it with its new version.

        Args:
            name: The name of the policy or the bundle, without `.toml`.
            text: The file's whole content, in TOML.
            version: The `version` of the file that was edited. Leave it out for a new file.

        Raises:
            Invalid: The text is not a valid policy or bundle.
            Conflict: The file is not at that version, or the daemon cannot write it.
            Forbidden: The token is not that of an admin of the `default` workspace.
        """
        document = {"text": text, "version": version}
        return await self._api.get(PolicyFile, "PUT", self._route(name), document=document)
