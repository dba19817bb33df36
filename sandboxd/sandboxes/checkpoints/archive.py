"""Exports and imports a sandbox as a tar archive: `sandbox.json`, `entries/N.json`, the content.

`blobs/DIGEST` holds the bytes with that digest. From format 2 on, `parts/DIGEST` may instead list
the digests of earlier members, which give those bytes when joined.

An archive is untrusted. It is read as a stream, and nothing in it is unpacked on the host.
"""

import asyncio
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from sandboxd.access.caller import Caller
from sandboxd.config.templates import Template
from sandboxd.errors import Conflict, Invalid, TooLarge
from sandboxd.protocol.records import Checkpoint
from sandboxd.sandboxes.lifecycle.manager import Sandboxes
from sandboxd.sandboxes.lifecycle.record import Record
from sandboxd.sandboxes.lifecycle.sandbox import Notices, Sandbox
from sandboxd.storage.content.intake import Intake
from sandboxd.storage.content.store import ContentStore
from sandboxd.transfer import tar

from . import history
from .entries import DELETED, SYSTEM_TAR, VARIABLES
from .history import Version
from .keeper import Checkpoints

FORMAT = 2
_FORMAT_1_EXTRAS = {"/system": SYSTEM_TAR, "/system-deleted": DELETED, "/variables": VARIABLES}
"""The path of each extra in format 1, with its path in later formats."""
_BLOCK = tarfile.BLOCKSIZE
MAX_VERSIONS = 2_000_000
_MAX_JSON, _MAX_VALUES, _MAX_ALL_JSON = 64 << 20, 1_000_000, 512 << 20
_BATCH = 100  # So few entries make a list that is within those limits, whatever their paths are.
_VERSIONS = TypeAdapter[list[Version]](Annotated[list[Version], Field(fail_fast=True)])
_PARTS = TypeAdapter[list[str]](Annotated[list[str], Field(fail_fast=True)])
_NOTICES = TypeAdapter[list[str]](Notices)
_EXPORT_OPTIONS = history.CheckpointOptions("exported", full=True, automatic=True)


class ArchiveManifest(BaseModel):
    """The content of `sandbox.json`."""

    format: int
    template: str
    policy: str | None
    notices: Notices = []
    """Only format 1 has these here. Since then, each checkpoint has its own."""
    checkpoints: Annotated[list[Checkpoint], Field(min_length=1, fail_fast=True)]


def _parsable(text: bytes) -> bytes:
    """Return the JSON text, or raise `TooLarge` if parsing it would take too much memory.

    Each value costs memory, and a value can be as short as two bytes, so they are counted.
    """
    if len(text) > _MAX_JSON or sum(map(text.count, b",[{")) > _MAX_VALUES:
        raise TooLarge("A list in the archive is too large. Export fewer checkpoints.")
    return text


def _check_totals(versions: int, size: int) -> None:
    """Raise `TooLarge` if an archive lists too many versions, or in too many bytes."""
    if versions > MAX_VERSIONS or size > _MAX_ALL_JSON:
        raise TooLarge(
            f"An archive lists {MAX_VERSIONS:,} versions of files at most, in"
            f" {_MAX_ALL_JSON >> 20} MiB. Export fewer checkpoints."
        )


async def export(checkpoints: Checkpoints, sandbox: Sandbox) -> AsyncGenerator[bytes]:
    """Take a checkpoint, and yield an archive of the sandbox with all of its checkpoints.

    The limits and the content are checked before the first byte is sent, because an error after
    that could not tell the client its cause.
    """
    with checkpoints.content.pins.pinning() as pin:  # Checkpoints may be deleted meanwhile.
        async with checkpoints.lock(sandbox):
            await checkpoints.take(sandbox, _EXPORT_OPTIONS)
            manifest = ArchiveManifest(
                format=FORMAT,
                template=sandbox.template.name,
                policy=sandbox.record.policy,
                checkpoints=await checkpoints.listed(sandbox),
            )
            versions = await checkpoints.database.transact(history.versions, sandbox.id)
            digests = list(dict.fromkeys(v.entry.digest for v in versions if v.entry.digest))
            for digest in digests:
                pin(digest)
        lists = await asyncio.to_thread(_list_members, manifest, versions)
        await checkpoints.content.require_whole(digests)
        for member in lists:
            yield member
        async for member in _content_members(checkpoints.content, digests):
            yield member
        yield tar.END


def _list_members(manifest: ArchiveManifest, versions: list[Version]) -> list[bytes]:
    """Return the archive's JSON members. Raise `TooLarge` if an import would refuse them."""
    members = [tar.member("sandbox.json", _parsable(manifest.model_dump_json().encode()))]
    total = 0
    for start in range(0, len(versions), _BATCH):
        listed = _VERSIONS.dump_json(versions[start : start + _BATCH])
        total += max(len(listed), _BLOCK)
        _check_totals(len(versions), total)
        members.append(tar.member(f"entries/{start}.json", listed))
    return members


async def _content_members(content: ContentStore, digests: list[str]) -> AsyncIterator[bytes]:
    """Yield the members for these blobs, with each piece once, however many blobs have it."""
    sent: set[str] = set()
    for start in range(0, len(digests), _BATCH):
        batch = digests[start : start + _BATCH]
        found = await content.pieces(batch)
        parts = {blob: [piece.digest for piece in found.get(blob, [])] or [blob] for blob in batch}
        new = list(dict.fromkeys(p for pieces in parts.values() for p in pieces if p not in sent))
        sent.update(new)
        pieces = content.stream(new)
        for digest in new:
            yield tar.member(f"blobs/{digest}", await anext(pieces))
        for blob, listed in parts.items():
            if len(listed) > 1:
                yield tar.member(f"parts/{blob}", _PARTS.dump_json(listed))


def _damaged(cause: str) -> Invalid:
    return Invalid(f"This is not a whole archive from `sandboxd export`: {cause}.")


class _TarReader:
    """Reads a tar stream as it arrives, one member after another."""

    def __init__(self, source: AsyncIterator[bytes]) -> None:
        self._source, self._rest = source, memoryview(b"")
        self.name, self.size = "", 0
        """The name and size of the current member. The name is empty at the archive's end."""

    async def pieces(self, size: int) -> AsyncIterator[bytes]:
        """Yield the stream's next `size` bytes."""
        while size > 0:
            if not self._rest:
                if (more := await anext(self._source, None)) is None:
                    raise _damaged("it ends too early")
                self._rest = memoryview(more)
            piece, self._rest = self._rest[:size], self._rest[size:]
            size -= len(piece)
            yield bytes(piece)

    async def _read(self, size: int) -> bytes:
        return b"".join([piece async for piece in self.pieces(size)])

    async def read_json(self) -> bytes:
        """Return the current member's content, if it is small enough to parse."""
        if self.size > _MAX_JSON:
            raise TooLarge(f"A list in an archive may be {_MAX_JSON >> 20} MiB at most.")
        return _parsable(await self._read(self.size))

    async def next(self) -> str:
        """Go on from a member that has been read to the next one, and return its name."""
        block = (await self._read(-self.size % _BLOCK + _BLOCK))[-_BLOCK:]
        if not any(block):
            self.name = ""
            return self.name
        try:
            member = tarfile.TarInfo.frombuf(block, "ascii", "replace")
        except tarfile.HeaderError:
            raise _damaged("it is not a plain tar file; decompress it if need be") from None
        self.name, self.size = member.name, member.size
        return self.name


async def _read_lists(reader: _TarReader) -> tuple[ArchiveManifest, list[Version]]:
    """Read and check the manifest and the entries. The reader stops at the member after them."""
    if await reader.next() != "sandbox.json":
        raise _damaged("it does not begin with sandbox.json")
    text = await reader.read_json()
    with suppress(ValueError, TypeError, KeyError):
        if (format := from_json(text)["format"]) not in (1, FORMAT):
            raise Conflict(f"The archive has format {format!r:.20}. A newer sandboxd wrote it.")
    versions: list[Version] = []
    total = 0
    try:
        manifest = ArchiveManifest.model_validate_json(text)
        for checkpoint in manifest.checkpoints:
            _NOTICES.validate_python(checkpoint.notices)
            _NOTICES.validate_python(checkpoint.skipped)
        while (await reader.next()).startswith("entries/"):
            versions += _VERSIONS.validate_json(await reader.read_json())
            total += max(reader.size, _BLOCK)
            _check_totals(len(versions), total)
    except ValidationError as error:
        few = error.error_count() < 100  # Describing an error takes a kilobyte of memory.
        raise _damaged(error.errors()[0]["msg"] if few else "a list is malformed") from None
    renamed = _FORMAT_1_EXTRAS if manifest.format == 1 else {}
    for index, (first, until, entry) in enumerate(versions):
        path = renamed.get(entry.path, entry.path)
        versions[index] = Version(first, until, entry._replace(path=path, stamp=0))
        has_target = bool(entry.target) == (entry.kind == "symlink")
        if bool(entry.digest) != (entry.kind == "file") or not entry.kind or not has_target:
            raise _damaged("an entry is incomplete")
    ids = {checkpoint.id for checkpoint in manifest.checkpoints}
    keys = {(version.entry.path, version.first) for version in versions}
    if len(ids) < len(manifest.checkpoints) or len(keys) < len(versions):
        raise _damaged("something is listed twice")
    if not 0 < min(ids) <= max(ids) < 1 << 31:
        raise _damaged("a checkpoint's number is out of range")
    return manifest, versions


async def _read_content(
    reader: _TarReader, content: ContentStore, intake: Intake, largest: int
) -> dict[str, int]:
    """Store the current member and all that follow, and return the size of each blob.

    `largest` limits a blob that is joined from parts, which can be far larger than the archive.
    """
    sizes: dict[str, int] = {}
    while name := reader.name:
        if name.startswith("parts/"):
            try:
                parts = _PARTS.validate_json(await reader.read_json())
            except ValidationError:
                raise _damaged("a list of parts is malformed") from None
            # Only this archive's blobs count, or a digest would give away another's file.
            if not sizes.keys() >= set(parts):
                raise _damaged("content is missing")
            if sum(sizes[part] for part in parts) > largest:
                raise TooLarge("A file in the archive is far larger than the disk limit.")
            await intake.flush()
            pieces: AsyncIterator[bytes] = content.stream(parts)
        else:
            pieces = reader.pieces(reader.size)
        async for piece in pieces:
            await intake.write(piece)
        digest, sizes[digest] = await intake.end()
        if digest != name.partition("/")[2]:
            raise _damaged(f"the content of {name!r} is damaged")
        await reader.next()
    await intake.flush()
    return sizes


async def load(
    checkpoints: Checkpoints,
    sandboxes: Sandboxes,
    caller: Caller,
    thread: str,
    source: AsyncIterator[bytes],
    admit: Callable[[ArchiveManifest], Template],
) -> Sandbox:
    """Make a sandbox for `thread` from an archive.

    `admit` checks that the caller may have what the archive asks for, and picks the template.
    """
    sandboxes.require_new(caller, thread)
    reader, content = _TarReader(source), checkpoints.content
    manifest, versions = await _read_lists(reader)
    template = admit(manifest)
    with content.intake(history.HOLDER, history.RESERVE) as intake:
        sizes = await _read_content(reader, content, intake, 2 * template.disk)
        for entry in (version.entry for version in versions if version.entry.digest):
            if entry.digest not in sizes or not (entry.sparse or sizes[entry.digest] == entry.size):
                raise _damaged("content is missing")
        record, check = Record.for_copy(manifest.policy, manifest.notices), checkpoints.check_copy
        add_rows = partial(history.load, listed=manifest.checkpoints, versions=versions)
        sandbox = await sandboxes.create_copy(caller, thread, template, record, add_rows, check)
    content.collector.run_soon()  # The archive may hold more than its entries need.
    return sandbox
