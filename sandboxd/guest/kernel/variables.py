"""Saves and loads the interpreter's variables. The file is never unpickled outside a sandbox.

Variables are saved together, so that those which share objects still do. Each is also saved alone,
which finds those that cannot be saved, and keeps the rest if one cannot be loaded. The memory of an
array, and a long text, are in the file only once.
"""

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
_MOVED = {
    "guest.kernel.variables": f"{__package__}.pickling",
    "guest.kernel.pickling": f"{__package__}.pickling",
    "guest.kernel.arrays": f"{__package__}.arrays",
}
"""The modules that files of earlier releases name, with the ones that have those helpers."""
_FOOTER = struct.Struct("!Q")
"""The last bytes of the file, which hold the offset of its index."""
_AUTOMATIC_NAMES = re.compile(
    r"_{1,3}|_i{1,3}|_i?\d+|_exit_code|__(annotations|doc|warningregistry)__"
)
"""Matches the variables that Python and IPython set by themselves, which are not saved."""
_ONE_BY_ONE = "The others were {} one by one: any that shared an object have copies."

Buffer = tuple[int, int]
"""The offset and the length of an array's memory in the file."""


class _Unpickler(pickle.Unpickler):
    """Loads the files of this release, and those of earlier ones, which name other modules."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)


_cgroup = functools.cache(Cgroup)
"""Returns the one Cgroup of this process, as each keeps files open."""


def _notices(text: str, causes: dict[str, str]) -> list[str]:
    """Return a notice about the variables in `causes`, each with its reason, if there are any."""
    if not causes:
        return []
    named = [f"{name[:60]} ({why[:100]})" if why else name[:60] for name, why in causes.items()]
    more = f", and {len(named) - 20} more" if len(named) > 20 else ""
    text = f"Python variables that {text}: {', '.join(named[:20])}{more}."
    return [text.encode(errors="replace").decode()]


def _cause(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "too little memory is free to save it"
    return str(error) or type(error).__name__


@contextmanager
def _within_free_memory() -> Iterator[None]:
    """Within the block, raise MemoryError before the sandbox runs out of memory.

    Pickling can take as much memory as the variables do, and Linux would kill the interpreter.
    """
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if (free := _cgroup().free_memory()) is not None and before[0] == resource.RLIM_INFINITY:
        with open("/proc/self/status") as status:
            held = int(status.read().partition("VmData:")[2].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (held + free * 3 // 4, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


class _PickleWriter:
    """Puts pickles into a file, each followed by the arrays' memory that the file does not have."""

    def __init__(
        self, file: IO[bytes], variables: dict[str, object], views: Views, room_on_disk: int
    ) -> None:
        self._file, self._views, self._room_on_disk = file, views, room_on_disk
        dotted = [name for name in reversed(variables) if "." in name]
        self._in_modules = {id(variables[name]): name for name in dotted}
        self._room = 0
        self._written: dict[tuple[int, int], tuple[Buffer, pickle.PickleBuffer]] = {}
        """The memory that is in the file, by its address and length."""
        self.buffers: dict[int, list[Buffer]] = {}
        """Where the memory of each pickle's arrays is, by the offset of that pickle."""

    def write(self, data: bytes | memoryview) -> int:
        """Write for the pickler, or raise OverflowError if that would pass a limit."""
        self._room -= (size := memoryview(data).nbytes)
        if self._room < 0:
            raise OverflowError(f"past {MAX_VARIABLE >> 20} MiB, or {MAX_TOTAL >> 20} MiB in all")
        if self._file.tell() + size > self._room_on_disk:
            raise OverflowError("the disk limit leaves no room for it")
        return self._file.write(data)

    def dump(self, value: object, room: int) -> int:
        """Pickle a value in at most `room` bytes, and return the pickle's offset.

        A pickle that fails leaves nothing in the file.
        """
        from .pickling import Pickler

        start = self._file.tell()
        self._room = room
        buffers: list[pickle.PickleBuffer] = []
        try:
            Pickler(self, buffers, self._views, self._in_modules).dump(value)
            self.buffers[start] = [self._place(buffer) for buffer in buffers]
        except BaseException:
            self._file.seek(start)
            self._file.truncate()
            self._written = {key: kept for key, kept in self._written.items() if kept[0][0] < start}
            raise
        return start

    def _place(self, buffer: pickle.PickleBuffer) -> Buffer:
        """Write an array's memory unless the file already has it, and return where it is."""
        data = buffer.raw()
        interface = getattr(data.obj, "__array_interface__", None)
        key = interface["data"][0] if interface else id(data.obj), data.nbytes
        if key not in self._written:
            self._written[key] = (self._file.tell(), data.nbytes), buffer  # It keeps its address.
            self.write(data)
        return self._written[key][0]


def _own_modules() -> Iterator[tuple[str, types.ModuleType]]:
    """Yield the modules that came from the sandbox's own files, and not from a package."""
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and path.startswith((HOME, PROJECT)) and "-packages/" not in path:
            yield name, module


def _is_data(value: object) -> bool:
    """Return whether a module's value is worth saving. Importing remakes its code and sentinels."""
    return not (callable(value) or isinstance(value, types.ModuleType) or type(value) is object)


class VariableSaver:
    """Saves what cells have added to `namespace` since this was made, and loads it back."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._initial = dict(namespace)
        self._environment = dict(os.environ)

    def _variables(self) -> dict[str, object]:
        """Return what to save, by name. Data in the sandbox's own modules is `module.name`."""
        variables = {
            name: value
            for name, value in self._namespace.items()
            if not (name in self._initial and value is self._initial[name])
            and not _AUTOMATIC_NAMES.fullmatch(name)
        }
        for module_name, module in _own_modules():
            for name, value in vars(module).items():
                if not name.startswith("__") and _is_data(value):
                    variables[f"{module_name}.{name}"] = value
        return variables

    def save(self, path: str, room: int) -> list[str]:
        """Save to `path` in about `room` bytes at most. Return notices of any loss or change."""
        variables = self._variables()
        views = Views(MAX_VARIABLE, {id(value) for value in variables.values()})
        try:
            with replacing(path, 0o600) as file, _within_free_memory():
                failures, are_together = self._write(file, variables, views, room)
        except Exception as error:
            return _notices("could not be kept", dict.fromkeys(variables, _cause(error)))
        copies = dict.fromkeys(sorted(views.detached() - failures.keys()), "")
        notices = _notices("could not be kept", failures)
        notices += _notices("were kept as copies, and no longer share an array's memory", copies)
        if not are_together and len(failures) < len(variables):
            notices.append(_ONE_BY_ONE.format("saved"))
        return notices

    def _write(
        self, file: IO[bytes], variables: dict[str, object], views: Views, room_on_disk: int
    ) -> tuple[dict[str, str], bool]:
        """Write the pickles and their index.

        Return the cause for each variable that failed, and whether the others were saved together.
        """
        writer = _PickleWriter(file, variables, views, room_on_disk)
        offsets: dict[str, int] = {}
        failures: dict[str, str] = {}
        first_names: dict[int, str] = {}
        for name, value in variables.items():
            views.variable = name
            first = first_names.setdefault(id(value), name)
            if first in failures:
                failures[name] = failures[first]
                continue
            try:
                room = min(MAX_VARIABLE, MAX_TOTAL - file.tell())
                offsets[name] = offsets[first] if first in offsets else writer.dump(value, room)
            except Exception as error:
                failures[name] = _cause(error)
        views.variable = ""
        together = None
        with suppress(MemoryError, OverflowError):
            mutable = (name for name in offsets if type(variables[name]) not in (bytes, str))
            together = writer.dump({name: variables[name] for name in mutable}, 2 * MAX_TOTAL)
        modules = (value for value in variables.values() if isinstance(value, types.ModuleType))
        packages = tuple(f"{module.__name__}." for module in modules)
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
        """Load the variables at `path`, if there are any, and return notices of what was lost.

        The file is deleted first: after a crash it would bring back old values, or crash again.
        """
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
        notices = []
        try:
            together = {} if index["together"] is None else load_at(index["together"])
        except Exception:
            together = {}
            notices = [_ONE_BY_ONE.format("restored")]
        alone = functools.cache(load_at)
        failures: dict[str, str] = {}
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
        return _notices("could not be restored", failures) + notices


def _load_at(file: io.BufferedReader, offset: int, buffers: dict[int, list[Buffer]]) -> Any:
    """Load the pickle at this offset, with the memory of its arrays."""
    memory = []
    for start, length in buffers.get(offset, []):
        file.seek(start)
        file.readinto(data := bytearray(length))
        memory.append(data)
    file.seek(offset)
    return _Unpickler(file, buffers=memory).load()
