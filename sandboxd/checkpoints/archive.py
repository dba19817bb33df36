"""A thread's sandbox as one tar archive: `sandbox.json`, `entries/N.json`, then `blobs/DIGEST`.

An archive is untrusted. It is read as a stream, and nothing in it is unpacked on the host.
"""

import tarfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from ..errors import Conflict, Invalid, TooLarge
from ..records import Checkpoint
from ..sandboxes.manager import Sandboxes
from ..sandboxes.sandbox import Notices, Record, Sandbox
from ..templates import Template
from . import history
from .history import Version
from .service import Checkpoints

FORMAT = 1
_BLOCK = tarfile.BLOCKSIZE
MAX_VERSIONS = 2_000_000
_MAX_JSON, _MAX_VALUES, _MAX_ALL_JSON = 64 << 20, 1_000_000, 512 << 20
_BATCH = 100  # So that a list is within those bounds whatever its paths are.
_VERSIONS = TypeAdapter[list[Version]](Annotated[list[Version], Field(fail_fast=True)])


class Manifest(BaseModel):
    format: int
    template: str
    policy: str | None
    notices: Notices
    checkpoints: Annotated[list[Checkpoint], Field(min_length=1, fail_fast=True)]


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


def _member(name: str, content: bytes) -> bytes:
    return _header(name, len(content)) + content + bytes(-len(content) % _BLOCK)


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
    async with checkpoints.lock(sandbox):
        _, notices = await checkpoints.take(sandbox, "exported", full=True)
        manifest = Manifest(
            format=FORMAT,
            template=sandbox.template.name,
            policy=sandbox.record.policy,
            notices=notices,
            checkpoints=await checkpoints.listed(sandbox),
        )
        versions = await checkpoints.blobs.store.transact(
            lambda db: history.versions(db, sandbox.id)
        )
    _check_totals(len(versions), total := 0)  # What could not be imported would be no backup.
    yield _member("sandbox.json", _parsable(manifest.model_dump_json().encode()))
    for start in range(0, len(versions), _BATCH):
        listed = _VERSIONS.dump_json(versions[start : start + _BATCH])
        _check_totals(len(versions), total := total + max(len(listed), _BLOCK))
        yield _member(f"entries/{start}.json", listed)
    sizes = _sizes(versions)
    contents = checkpoints.blobs.contents(list(sizes))
    for digest, size in sizes.items():
        yield _header(f"blobs/{digest}", size)
        async for piece in await anext(contents):
            yield piece
        yield bytes(-size % _BLOCK)
    yield bytes(2 * _BLOCK)


def _sizes(versions: list[Version]) -> dict[str, int]:
    return {v.entry.digest: v.entry.size for v in versions if v.entry.digest}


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
        if (format := from_json(text)["format"]) != FORMAT:
            raise Conflict(f"The archive has format {format!r:.20}. A newer sandboxd wrote it.")
    versions: list[Version] = []
    try:
        manifest, total = Manifest.model_validate_json(text), 0
        while (member := await reader.next())[0].startswith("entries/"):
            versions += _VERSIONS.validate_json(_parsable(await reader.read(member[1])))
            _check_totals(len(versions), total := total + max(member[1], _BLOCK))
    except ValidationError as error:
        few = error.error_count() < 100  # Each costs a kilobyte to describe.
        raise _damaged(error.errors()[0]["msg"] if few else "a list is malformed") from None
    for entry in (version.entry for version in versions):
        if bool(entry.digest) != (entry.kind == "file") or not entry.kind:
            raise _damaged("an entry is incomplete")
    ids = {checkpoint.id for checkpoint in manifest.checkpoints}
    keys = {(version.entry.path, version.first) for version in versions}
    if len(ids) < len(manifest.checkpoints) or len(keys) < len(versions):
        raise _damaged("something is listed twice")
    if not 0 < min(ids) <= max(ids) < 1 << 31:
        raise _damaged("a checkpoint's number is out of range")
    return manifest, versions, member


async def load(
    checkpoints: Checkpoints,
    sandboxes: Sandboxes,
    thread: str,
    source: AsyncIterator[bytes],
    admit: Callable[[Manifest], Template],
) -> Sandbox:
    """`admit` checks what the archive asks for, and picks the template."""
    sandboxes.require_new(thread)
    reader = _Reader(source)
    manifest, versions, (name, size) = await _read_lists(reader)
    template = admit(manifest)
    # All content must be in the archive, or a digest alone would give away another thread's file.
    missing = {(v.entry.digest, v.entry.size) for v in versions if v.entry.digest}
    with checkpoints.blobs.intake() as intake:
        while name:
            async for piece in reader.pieces(size):
                intake.write(piece)
            if (blob := await intake.end()) not in missing:
                raise _damaged(f"the content of {name!r} is damaged")
            missing.remove(blob)
            name, size = await reader.next()
        if missing:
            raise _damaged("content is missing")
        await intake.flush()
        versions = [v._replace(entry=v.entry._replace(stamp=0)) for v in versions]
        return await sandboxes.create(
            thread,
            template,
            Record(manifest.policy, manifest.notices, restoring=True),
            lambda db, id: history.load(db, id, manifest.checkpoints, versions),
        )
