"""A thread's sandbox as one tar archive: `sandbox.json`, `entries/N.json`, then the content.

`blobs/DIGEST` holds those bytes. From format 2 on, `parts/DIGEST` may instead list the digests of
earlier members, which give that content when joined.

An archive is untrusted. It is read as a stream, and nothing in it is unpacked on the host.
"""

import tarfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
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
from .entries import DELETED, ROOTS_TAR, VARIABLES
from .history import Version
from .keeper import Checkpoints

FORMAT = 2
_RENAMED_SINCE_FORMAT_1 = {
    "/system": ROOTS_TAR,
    "/system-deleted": DELETED,
    "/variables": VARIABLES,
}
_BLOCK = tarfile.BLOCKSIZE
MAX_VERSIONS = 2_000_000
_MAX_JSON, _MAX_VALUES, _MAX_ALL_JSON = 64 << 20, 1_000_000, 512 << 20
_BATCH = 100  # So that a list is within those bounds whatever its paths are.
_VERSIONS = TypeAdapter[list[Version]](Annotated[list[Version], Field(fail_fast=True)])
_PARTS = TypeAdapter[list[str]](Annotated[list[str], Field(fail_fast=True)])
_NOTICES = TypeAdapter[list[str]](Notices)


class Manifest(BaseModel):
    format: int
    template: str
    policy: str | None
    notices: Notices = []
    """In format 1 only. Since then, each checkpoint has its own."""
    checkpoints: Annotated[list[Checkpoint], Field(min_length=1, fail_fast=True)]


def _parsable(text: bytes) -> bytes:
    """Parsing costs memory by the value, and a value can be as short as two bytes."""
    if len(text) > _MAX_JSON or sum(map(text.count, b",[{")) > _MAX_VALUES:
        raise TooLarge("A list in the archive is too large. Export fewer checkpoints.")
    return text


def _check_totals(versions: int, size: int) -> None:
    if versions > MAX_VERSIONS or size > _MAX_ALL_JSON:
        raise TooLarge(
            f"An archive lists {MAX_VERSIONS:,} versions of files at most, in"
            f" {_MAX_ALL_JSON >> 20} MiB. Export fewer checkpoints."
        )


async def export(checkpoints: Checkpoints, sandbox: Sandbox) -> AsyncGenerator[bytes]:
    with checkpoints.content.pins.pinning() as pin:  # Checkpoints may be deleted meanwhile.
        async with checkpoints.lock(sandbox):
            await checkpoints.take(sandbox, history.Wanted("exported", full=True, automatic=True))
            manifest = Manifest(
                format=FORMAT,
                template=sandbox.template.name,
                policy=sandbox.record.policy,
                checkpoints=await checkpoints.listed(sandbox),
            )
            versions = await checkpoints.database.transact(
                lambda db: history.versions(db, sandbox.id)
            )
            digests = list(dict.fromkeys(v.entry.digest for v in versions if v.entry.digest))
            for digest in digests:
                pin(digest)
        await checkpoints.content.require_whole(digests)  # Later, a failure could name no cause.
        _check_totals(len(versions), total := 0)  # What could not be imported would be no backup.
        yield tar.member("sandbox.json", _parsable(manifest.model_dump_json().encode()))
        for start in range(0, len(versions), _BATCH):
            listed = _VERSIONS.dump_json(versions[start : start + _BATCH])
            _check_totals(len(versions), total := total + max(len(listed), _BLOCK))
            yield tar.member(f"entries/{start}.json", listed)
        async for member in _content_members(checkpoints.content, digests):
            yield member
        yield tar.END


async def _content_members(content: ContentStore, digests: list[str]) -> AsyncIterator[bytes]:
    """Each piece once, however many versions of a file have it."""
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


class _Reader:
    def __init__(self, source: AsyncIterator[bytes]) -> None:
        self._source, self._rest = source, memoryview(b"")
        self._padding = 0

    async def pieces(self, size: int) -> AsyncIterator[bytes]:
        while size > 0:
            if not self._rest:
                if (more := await anext(self._source, None)) is None:
                    raise _damaged("it ends too early")
                self._rest = memoryview(more)
            piece, self._rest = self._rest[:size], self._rest[size:]
            size -= len(piece)
            yield bytes(piece)

    async def read(self, size: int) -> bytes:
        if size > _MAX_JSON:
            raise TooLarge(f"A list in an archive may be {_MAX_JSON >> 20} MiB at most.")
        return b"".join([piece async for piece in self.pieces(size)])

    async def next(self) -> tuple[str, int]:
        """The next member's name and size. The name is empty at the end."""
        block = (await self.read(self._padding + _BLOCK))[-_BLOCK:]
        if not any(block):
            return "", 0
        try:
            member = tarfile.TarInfo.frombuf(block, "ascii", "replace")
        except tarfile.HeaderError:
            raise _damaged("it is no plain tar file; if it is compressed, undo that") from None
        self._padding = -member.size % _BLOCK
        return member.name, member.size


async def _read_lists(reader: _Reader) -> tuple[Manifest, list[Version], tuple[str, int]]:
    name, size = await reader.next()
    if name != "sandbox.json":
        raise _damaged("it does not begin with sandbox.json")
    text = _parsable(await reader.read(size))
    with suppress(ValueError, TypeError, KeyError):
        if (format := from_json(text)["format"]) not in (1, FORMAT):
            raise Conflict(f"The archive has format {format!r:.20}. A newer sandboxd wrote it.")
    versions: list[Version] = []
    try:
        manifest, total = Manifest.model_validate_json(text), 0
        for checkpoint in manifest.checkpoints:
            _NOTICES.validate_python(checkpoint.notices)
            _NOTICES.validate_python(checkpoint.skipped)
        while (member := await reader.next())[0].startswith("entries/"):
            versions += _VERSIONS.validate_json(_parsable(await reader.read(member[1])))
            _check_totals(len(versions), total := total + max(member[1], _BLOCK))
    except ValidationError as error:
        few = error.error_count() < 100  # Each costs a kilobyte to describe.
        raise _damaged(error.errors()[0]["msg"] if few else "a list is malformed") from None
    renamed = _RENAMED_SINCE_FORMAT_1 if manifest.format == 1 else {}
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
    return manifest, versions, member


async def _read_content(
    reader: _Reader, member: tuple[str, int], content: ContentStore, intake: Intake, largest: int
) -> dict[str, int]:
    """Take in this member and all that follow. Return the size of each blob."""
    sizes: dict[str, int] = {}
    name, size = member
    while name:
        if name.startswith("parts/"):
            parts = await _read_parts(reader, size)
            # A digest alone must not give away another thread's file.
            if not sizes.keys() >= set(parts):
                raise _damaged("content is missing")
            if sum(sizes[part] for part in parts) > largest:
                raise TooLarge(
                    "A file in the archive is far larger than the template's disk limit."
                )
            await intake.flush()
            pieces: AsyncIterator[bytes] = content.stream(parts)
        else:
            pieces = reader.pieces(size)
        async for piece in pieces:
            await intake.write(piece)
        digest, sizes[digest] = await intake.end()
        if digest != name.partition("/")[2]:
            raise _damaged(f"the content of {name!r} is damaged")
        name, size = await reader.next()
    await intake.flush()
    return sizes


async def _read_parts(reader: _Reader, size: int) -> list[str]:
    try:
        return _PARTS.validate_json(_parsable(await reader.read(size)))
    except ValidationError:
        raise _damaged("a list of parts is malformed") from None


async def load(
    checkpoints: Checkpoints,
    sandboxes: Sandboxes,
    caller: Caller,
    thread: str,
    source: AsyncIterator[bytes],
    admit: Callable[[Manifest], Template],
) -> Sandbox:
    """`admit` checks what the archive asks for, and picks the template."""
    sandboxes.require_new(caller, thread)
    reader, content = _Reader(source), checkpoints.content
    manifest, versions, member = await _read_lists(reader)
    template = admit(manifest)
    with content.intake(history.HOLDER, history.RESERVE) as intake:
        sizes = await _read_content(reader, member, content, intake, 2 * template.disk)
        for entry in (version.entry for version in versions if version.entry.digest):
            if entry.digest not in sizes or not (entry.sparse or sizes[entry.digest] == entry.size):
                raise _damaged("content is missing")
        sandbox = await sandboxes.create_copy(
            caller,
            thread,
            template,
            Record.for_copy(manifest.policy, manifest.notices),
            lambda db, id: history.load(db, id, manifest.checkpoints, versions),
            checkpoints.check_copy,
        )
    content.collector.run_soon()  # The archive may hold more than its entries need.
    return sandbox
