"""Reads a working file for a model: as text, as an image, or by saying what else it is."""

import asyncio
import codecs
import json
import posixpath
import re
import unicodedata
from dataclasses import dataclass
from difflib import get_close_matches

from sandboxd.client import AsyncSandbox
from sandboxd.errors import Invalid
from sandboxd.protocol.layout import HOME

from . import images

MAX_TEXT = 8 << 20
_MAX_LISTED, _MAX_NAMED = 1000, 100


@dataclass(frozen=True)
class TextFile:
    """The text of a file, and how the file encodes it."""

    path: str
    text: str
    encoding: str
    whole: bool
    """False if the file goes on past `MAX_TEXT` bytes."""
    big_endian: bool

    def encode(self, text: str) -> bytes:
        """Return another text in this file's encoding and byte order."""
        if self.big_endian:  # Python writes the byte order of this machine, unless told.
            return f"\ufeff{text}".encode(f"{self.encoding}-be")
        return text.encode(self.encoding)


async def read(box: AsyncSandbox, path: str) -> TextFile | images.Prepared:
    """Return a file as text or as an image, going by its content and not by its name.

    For any other file this raises `Invalid`, which tells the model what the file is.
    """
    path, content = await _read_start(box, path, MAX_TEXT + 1)
    if images.is_image(content):
        if len(content) > MAX_TEXT:
            content = await whole(box, path, images.MAX_FILE)
        if image := await asyncio.to_thread(images.prepare, content):
            return image
        raise Invalid(f"{path} is a broken image, or has over {images.MAX_PIXELS:,} pixels.")
    is_whole = len(content) <= MAX_TEXT
    if (text := text_of(content, is_whole)) is not None:
        big_endian = content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        return TextFile(path, text, json.detect_encoding(content), is_whole, big_endian)
    found = await box.exec(["file", "--brief", "--dereference", "--", path], timeout=10)
    kind = "" if found.exit_code else f" `file` calls it: {found.stdout.strip()[:200]}."
    raise Invalid(f"{path} is not all UTF-8, -16 or -32 text.{kind} Read it with Python.")


def text_of(content: bytes, is_whole: bool) -> str | None:
    """Decode a file or, unless `is_whole`, its start. Return None unless it is Unicode text."""
    decoder = codecs.getincrementaldecoder(json.detect_encoding(content))()
    try:
        text = decoder.decode(content, final=is_whole)
    except UnicodeError:
        return None
    return None if "\0" in text or text.startswith("%PDF-") else text


async def whole(box: AsyncSandbox, path: str, most: int) -> bytes:
    """Return all of a file's bytes, or raise `Invalid` if it has more than `most`."""
    path, content = await _read_start(box, path, most + 1)
    if len(content) > most:
        raise too_large(path, most)
    return content


def too_large(path: str, most: int) -> Invalid:
    return Invalid(f"{path} is larger than {most:,} bytes. Use a command on it.")


async def _read_start(box: AsyncSandbox, path: str, length: int) -> tuple[str, bytes]:
    """Return a file's exact path and first bytes. An error says what the model may have meant."""
    path = await resolved(box, path)
    try:
        return path, await box.files.read(path, length=length)
    except IsADirectoryError:
        names = await _names(box, path)
        more = " and more" if len(names) > _MAX_NAMED else ""
        listing = ", ".join(names[:_MAX_NAMED]) or "nothing"
        raise Invalid(f"{path} is a directory. It holds {listing}{more}.") from None
    except FileNotFoundError:
        pass
    folder, name = posixpath.split(path)
    advice = ""
    for place in dict.fromkeys([folder, HOME, f"{HOME}/sources"]):
        if close := get_close_matches(name, await _names(box, place), n=1, cutoff=0.8):
            advice = f" Did you mean {posixpath.join(place, close[0])}?"
            break
    raise FileNotFoundError(f"No such file: {path}.{advice}")


async def resolved(box: AsyncSandbox, path: str) -> str:
    """Return the path that a model means: `~` is expanded, and a name that looks the same counts.

    Nobody can see, or type, the odd space that macOS puts in a screenshot's name.
    """
    if path == "~" or path.startswith("~/"):
        path = HOME + path[1:]
    folder, name = posixpath.split(path)
    if (name.isascii() and " " not in name) or await box.files.exists(path):
        return path
    alike = [other for other in await _names(box, folder) if _as_seen(other) == _as_seen(name)]
    return posixpath.join(folder, alike[0]) if len(alike) == 1 else path


def _as_seen(name: str) -> str:
    """Return a form of the name that is the same for all names which look alike."""
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", name))


async def _names(box: AsyncSandbox, folder: str) -> list[str]:
    """Return the names in a folder, or none if it cannot be listed."""
    try:
        return [file.name for file in await box.files.list(folder or ".", limit=_MAX_LISTED)]
    except OSError:
        return []
