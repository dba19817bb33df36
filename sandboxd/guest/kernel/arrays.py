"""Saves a NumPy view as a place in the array that it looks at, and a memory map as its file."""

from __future__ import annotations

import mmap
import os
from typing import Any


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _owners(array: Any) -> tuple[Any, object]:
    """The outermost array that has this one's memory, and whatever lends it to that one."""
    import numpy

    root, base = array, array.base
    while base is not None:
        if isinstance(base, numpy.ndarray):
            root = base
        elif isinstance(base, memoryview):
            return root, base.obj
        elif not hasattr(base, "__array_interface__") or not hasattr(base, "base"):
            return root, base
        base = base.base
    return root, None


def _view(root: Any, kind: type, layout: dict[str, Any], is_writeable: bool) -> Any:
    import numpy

    view: Any = numpy.ndarray(buffer=root.reshape(-1, order="A"), **layout).view(kind)
    view.flags.writeable = is_writeable and view.flags.writeable
    return view


def _map(path: str, mode: str, offset: int, size: int, layout: dict[str, Any]) -> Any:
    import numpy

    if os.path.getsize(path) < offset + size:  # NumPy would fill it up with zeros.
        raise OSError(f"{path} is now too short")
    return numpy.memmap(path, mode=mode, offset=offset, **layout)  # type: ignore[call-overload]


class Views:
    """Reduces arrays for a pickler, and notes which of them had to become copies."""

    def __init__(self, largest: int, variables: set[int]) -> None:
        """No view takes an array of more than `largest` bytes along. `variables` are ids."""
        self._largest, self._variables = largest, variables
        self.variable = ""
        """The name of the one that is being saved."""
        self._copied: set[str] = set()
        self._users: dict[int, set[str]] = {}  # The variables that have each array, by its id.
        self._copied_by_pandas: dict[int, Any] = {}
        self._alive: list[object] = []  # So that no id is used twice.

    def detached(self) -> set[str]:
        """The variables that have a copy where they shared memory with something else."""
        shared = (self._users.get(id, set()) for id in self._copied_by_pandas)
        return self._copied.union(*shared) - {""}

    def reduce(self, array: Any, is_in_pandas: bool) -> Any:
        import numpy

        root, lender = _owners(array)
        if is_in_pandas:
            self._copied_by_pandas[id(root)] = root
            return NotImplemented
        self._users.setdefault(id(root), set()).add(self.variable)
        self._alive.append(root)
        is_file = _is_map_of_a_file(root, lender)
        if is_file and array is root:
            layout = {"dtype": root.dtype, "shape": root.shape}
            layout["order"] = "C" if root.flags.c_contiguous else "F"
            mode = "r" if root.mode == "r" else "r+"
            return _map, (os.fspath(root.filename), mode, root.offset, root.nbytes, layout)
        if not is_file and (isinstance(lender, mmap.mmap) or id(lender) in self._variables):
            is_private = getattr(root, "mode", None) == "c" or isinstance(lender, bytes)
            self._copied |= set() if is_private else {self.variable}
        if array is root or not array.size:
            return NotImplemented
        is_plain = type(array) in (numpy.ndarray, numpy.memmap, numpy.matrix, numpy.recarray)
        fits = root.flags.forc and (is_file or root.nbytes <= self._largest)
        if not (is_plain and fits) or array.dtype.hasobject or array.dtype.kind == "T":
            self._copied.add(self.variable)
            return NotImplemented
        layout = {"shape": array.shape, "dtype": array.dtype, "strides": array.strides}
        layout["offset"] = _address(array) - _address(root)
        return _view, (root, type(array), layout, array.flags.writeable)


def _is_map_of_a_file(root: Any, lender: object) -> bool:
    is_shared = isinstance(lender, mmap.mmap) and getattr(root, "mode", None) in ("r", "r+", "w+")
    return is_shared and bool(root.filename) and os.path.isfile(root.filename)
