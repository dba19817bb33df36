"""Saves a NumPy view as a place in the array that it looks at, and a memory map as its file.

Saved files name the functions here, so their names are part of the format.
"""

import mmap
import os
from typing import Any, NamedTuple


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _owners(array: Any) -> tuple[Any, object]:
    """Return the array that owns this array's memory, and the object that lends it that memory.

    These are called the root and the lender. A lender is, say, an mmap or a bytearray, or None.
    """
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
    """Rebuild a saved view of the array `root`."""
    import numpy

    view: Any = numpy.ndarray(buffer=root.reshape(-1, order="A"), **layout).view(kind)
    view.flags.writeable = is_writeable and view.flags.writeable
    return view


def _map(path: str, mode: str, offset: int, size: int, layout: dict[str, Any]) -> Any:
    """Rebuild a saved memory map, by mapping its file again."""
    import numpy

    if os.path.getsize(path) < offset + size:  # NumPy would fill it up with zeros.
        raise OSError(f"{path} is now too short")
    return numpy.memmap(path, mode=mode, offset=offset, **layout)  # type: ignore[call-overload]


class _Use(NamedTuple):
    """One place where an array was met while a variable was being saved."""

    variable: str
    array: Any
    is_copy: bool
    is_in_pandas: bool


class Views:
    """Reduces arrays for a pickler, and notes which of them had to become copies."""

    def __init__(self, largest: int, variables: set[int]) -> None:
        """`variables` has the id of each variable's value.

        A view of an array of more than `largest` bytes is saved as a copy, without that array.
        """
        self._largest, self._variables = largest, variables
        self.variable = ""
        """The name of the variable that is being saved, or "" while all are saved together."""
        self._uses: dict[int, list[_Use]] = {}
        """The arrays that were met, by the id of the array that owns their memory."""
        self._cut_from_lender: set[str] = set()
        """The variables whose memory belonged to an mmap, or to a variable that is no array."""

    def detached(self) -> set[str]:
        """Return the variables that were saved as copies of memory that they used to share."""
        found = set(self._cut_from_lender)
        for uses in self._uses.values():
            if len({id(use.array) for use in uses}) > 1:
                is_in_a_frame = any(use.is_in_pandas for use in uses)
                outside = (use for use in uses if not use.is_in_pandas)
                found |= {use.variable for use in outside if use.is_copy or is_in_a_frame}
        return found - {""}

    def reduce(self, array: Any, is_in_pandas: bool) -> Any:
        """Return an array's value for `reducer_override`, and note how its memory is used."""
        root, lender = _owners(array)
        recipe = NotImplemented if is_in_pandas else self._recipe(array, root, lender)
        if self.variable:
            is_copy = recipe is NotImplemented and array is not root and array.size > 0
            use = _Use(self.variable, array, is_copy, is_in_pandas)
            self._uses.setdefault(id(root), []).append(use)
        return recipe

    def _recipe(self, array: Any, root: Any, lender: object) -> Any:
        """Return how to rebuild an array as a view or a map, or NotImplemented to save a copy."""
        import numpy

        if is_file := _is_map_of_a_file(root, lender):
            if array is root:
                layout = {"dtype": root.dtype, "shape": root.shape}
                layout["order"] = "C" if root.flags.c_contiguous else "F"
                mode = "r" if root.mode == "r" else "r+"
                return _map, (os.fspath(root.filename), mode, root.offset, root.nbytes, layout)
        elif isinstance(lender, mmap.mmap) or id(lender) in self._variables:
            is_private = getattr(root, "mode", None) == "c" or isinstance(lender, bytes | None)
            if not is_private:
                self._cut_from_lender.add(self.variable)
        is_plain = type(array) in (numpy.ndarray, numpy.memmap, numpy.matrix, numpy.recarray)
        has_plain_items = array.size and not (array.dtype.hasobject or array.dtype.kind == "T")
        fits = root.flags.forc and (is_file or root.nbytes <= self._largest)
        if array is root or not (is_plain and has_plain_items and fits):
            return NotImplemented
        layout = {"shape": array.shape, "dtype": array.dtype, "strides": array.strides}
        layout["offset"] = _address(array) - _address(root)
        return _view, (root, type(array), layout, array.flags.writeable)


def _is_map_of_a_file(root: Any, lender: object) -> bool:
    """Return whether an array is a shared memory map of a file that still exists."""
    is_shared = isinstance(lender, mmap.mmap) and getattr(root, "mode", None) in ("r", "r+", "w+")
    return is_shared and bool(root.filename) and os.path.isfile(root.filename)
