"""Saves and loads the interpreter's variables. The file never leaves sandboxes unpickled.

Variables are saved together, so that those which share objects still do. Each is also saved
alone, which finds those that cannot be saved, and keeps the rest if one cannot be loaded. The
memory of an array, and a long text, are in the file only once.
"""

from __future__ import annotations

import functools
import importlib
import io
import os
import pickle
import re
import resource
import struct
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from ...protocol.layout import HOME, PROJECT
from ...transfer.disk import replacing
from ..system.cgroup import Cgroup
from .arrays import Views

MAX_VARIABLE, MAX_TOTAL = 256 << 20, 1 << 30
# Where the pickler's helpers are now, by the module that older files name.
_MOVED = {
    "guest.kernel.variables": f"{__package__}.pickling",
    "guest.kernel.pickling": f"{__package__}.pickling",
    "guest.kernel.arrays": f"{__package__}.arrays",
}
_FOOTER = struct.Struct("!Q")  # Where the index begins.
_PYTHONS = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_exit_code|__(annotations|doc|warningregistry)__")
_APART = "The others were {} one by one: any that shared an object have copies."

Buffer = tuple[int, int]
"""The offset and the length of an array's memory in the file."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)


@functools.cache
def _cgroup() -> Cgroup:
    return Cgroup()  # It keeps files open.


def _notices(text: str, causes: dict[str, str]) -> list[str]:
    named = [
        f"{name[:60]} ({cause[:100]})" if cause else name[:60] for name, cause in causes.items()
    ]
    more = f", and {len(named) - 20} more" * (len(named) > 20)
    text = f"Python variables that {text}: {', '.join(named[:20])}{more}."
    return [text.encode(errors="replace").decode()] * bool(named)


def _cause(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "too little memory is free to save it"
    return str(error) or type(error).__name__


@contextmanager
def _within_free_memory() -> Iterator[None]:
    """Pickling can take as much memory as the variables. It must fail before the kernel kills."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if (free := _cgroup().free_memory()) is not None and before[0] == resource.RLIM_INFINITY:
        with open("/proc/self/status") as status:
            held = int(status.read().partition("VmData:")[2].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (held + free * 3 // 4, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


class _Writer:
    """Puts pickles into a file, each followed by the arrays' memory that the file does not have."""

    def __init__(
        self, file: IO[bytes], own: dict[str, object], views: Views, room_on_disk: int
    ) -> None:
        self._file, self._views, self._room_on_disk = file, views, room_on_disk
        self._in_modules = {id(own[name]): name for name in reversed(own) if "." in name}
        self._room = 0
        self._written: dict[tuple[int, int], tuple[Buffer, pickle.PickleBuffer]] = {}
        self.buffers: dict[int, list[Buffer]] = {}
        """By the offset of the pickle that needs them."""

    def write(self, data: bytes | memoryview) -> int:
        self._room -= (size := memoryview(data).nbytes)
        if self._room < 0:
            raise OverflowError(f"past {MAX_VARIABLE >> 20} MiB, or {MAX_TOTAL >> 20} MiB in all")
        if self._file.tell() + size > self._room_on_disk:
            raise OverflowError("the disk limit leaves no room for it")
        return self._file.write(data)

    def dump(self, value: object, room: int) -> int:
        """Return the pickle's offset. One that fails leaves nothing in the file."""
        from .pickling import Pickler

        start, self._room = self._file.tell(), room
        buffers: list[pickle.PickleBuffer] = []
        try:
            Pickler(self, buffers.append, self._views, self._in_modules).dump(value)
            self.buffers[start] = [self._place(buffer) for buffer in buffers]
        except BaseException:
            self._file.truncate(self._file.seek(start))
            self._written = {key: kept for key, kept in self._written.items() if kept[0][0] < start}
            raise
        return start

    def _place(self, buffer: pickle.PickleBuffer) -> Buffer:
        data = buffer.raw()
        interface = getattr(data.obj, "__array_interface__", None)
        key = interface["data"][0] if interface else id(data.obj), data.nbytes
        if key not in self._written:
            self._written[key] = (self._file.tell(), data.nbytes), buffer  # It keeps its address.
            self.write(data)
        return self._written[key][0]


def _own_modules() -> Iterator[tuple[str, types.ModuleType]]:
    """Those that were imported from the sandbox's own files, and not installed."""
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and path.startswith((HOME, PROJECT)) and "-packages/" not in path:
            yield name, module


def _is_data(value: object) -> bool:
    """Importing a module makes its functions, classes and sentinels anew."""
    return not (callable(value) or isinstance(value, types.ModuleType) or type(value) is object)


class Keeper:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace, self._given = namespace, dict(namespace)
        self._environment = dict(os.environ)

    def _own(self) -> dict[str, object]:
        """The data in the sandbox's own modules is among them, as `module.name`."""
        own = {
            name: value
            for name, value in self._namespace.items()
            if not (name in self._given and value is self._given[name])
            and not _PYTHONS.fullmatch(name)
        }
        for module_name, module in _own_modules():
            for name, value in vars(module).items():
                if not name.startswith("__") and _is_data(value):
                    own[f"{module_name}.{name}"] = value
        return own

    def save(self, path: str, room: int) -> list[str]:
        """In about `room` bytes at most. Returns what was left out or has changed, in words."""
        own = self._own()
        views = Views(MAX_VARIABLE, {id(value) for value in own.values()})
        try:
            with replacing(path, 0o600) as file, _within_free_memory():
                failures, shares = self._write(file, own, views, room)
        except Exception as error:
            return _notices("could not be kept", dict.fromkeys(own, _cause(error)))
        copies = dict.fromkeys(sorted(views.detached() - failures.keys()), "")
        notices = _notices("could not be kept", failures)
        notices += _notices("were kept as copies, and no longer share an array's memory", copies)
        return notices + ([] if shares or len(failures) == len(own) else [_APART.format("saved")])

    def _write(
        self, file: IO[bytes], own: dict[str, object], views: Views, room_on_disk: int
    ) -> tuple[dict[str, str], bool]:
        """Return the cause of each failure, and whether the other variables are there together."""
        writer = _Writer(file, own, views, room_on_disk)
        offsets, failures = dict[str, int](), dict[str, str]()
        first_names: dict[int, str] = {}
        for name, value in own.items():
            views.variable, first = name, first_names.setdefault(id(value), name)
            if first in failures:
                failures[name] = failures[first]
                continue
            try:
                room = min(MAX_VARIABLE, MAX_TOTAL - file.tell())
                offsets[name] = offsets[first] if first in offsets else writer.dump(value, room)
            except Exception as error:
                failures[name] = _cause(error)
        views.variable, together = "", None
        with suppress(MemoryError, OverflowError):
            changeable = {
                name: own[name] for name in offsets if type(own[name]) not in (bytes, str)
            }
            together = writer.dump(changeable, 2 * MAX_TOTAL)
        packages = tuple(f"{v.__name__}." for v in own.values() if isinstance(v, types.ModuleType))
        index = {
            "offsets": offsets,
            "together": together,
            "buffers": writer.buffers,
            "modules": [name for name in sys.modules if name.startswith(packages)],
            "path": sys.path,
            "directory": os.readlink("/proc/self/cwd"),
            "environment": dict(os.environ.items() - self._environment.items()),
        }
        start = file.tell()
        file.write(pickle.dumps(index) + _FOOTER.pack(start))
        return failures, together is not None

    def load(self, path: str) -> list[str]:
        """The file goes at once: after a crash it would bring back old values, or crash again."""
        if not os.path.exists(path):
            return []
        try:
            with open(path, "rb") as file, warnings.catch_warnings():
                os.unlink(path)
                warnings.simplefilter("ignore")
                return self._read(file)
        except Exception as error:
            return _notices("could not be restored", {"all": _cause(error)})

    def _read(self, file: io.BufferedReader) -> list[str]:
        file.seek(-_FOOTER.size, os.SEEK_END)
        index = _load_at(file, _FOOTER.unpack(file.read())[0], buffers={})
        load_at = functools.partial(_load_at, file, buffers=index.get("buffers", {}))
        sys.path[:] = index["path"]
        os.environ.update(index["environment"])
        with suppress(OSError):
            os.chdir(index["directory"])
        together, apart = dict[str, object](), []
        try:
            together = {} if index["together"] is None else load_at(index["together"])
        except Exception:
            apart = [_APART.format("restored")]
        alone, failures = functools.cache(load_at), dict[str, str]()
        for name, offset in index["offsets"].items():
            try:
                value = together[name] if name in together else alone(offset)
                module, _, attribute = name.rpartition(".")
                setattr(importlib.import_module(module or "__main__"), attribute, value)
            except Exception as error:
                failures[name] = _cause(error)
        for name in index["modules"]:  # `import a.b` leaves only `a` among the variables.
            with suppress(Exception):
                importlib.import_module(name)
        return _notices("could not be restored", failures) + apart


def _load_at(file: io.BufferedReader, offset: int, buffers: dict[int, list[Buffer]]) -> Any:
    memory = []
    for start, length in buffers.get(offset, []):
        file.seek(start)
        file.readinto(data := bytearray(length))
        memory.append(data)
    file.seek(offset)
    return _Unpickler(file, buffers=memory).load()
