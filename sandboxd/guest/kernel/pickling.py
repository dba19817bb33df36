"""A pickler that keeps what objects share: namespaces, closures and the memory of arrays.

Saved files name the functions here and in arrays.py, so their names are part of the format.
"""

from __future__ import annotations

import functools
import importlib
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from . import arrays

_CACHED: Any = type(functools.cache(len))


class _Call:
    """Loads as the result of a call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._recipe = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


class _Step:
    """Tells the pickler that it is entering (1) or leaving (-1) the inside of a pandas object."""

    def __init__(self, change: int) -> None:
        self.change = change


def _namespace(module: str = "__main__") -> dict[str, Any]:
    return vars(importlib.import_module(module))


def _cached(parameters: dict[str, Any], function: Any) -> Any:
    return functools.lru_cache(**parameters)(function)


def _empty_cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, contents: tuple[object]) -> None:
    (cell.cell_contents,) = contents


def _apply(
    _: object, function: Callable[..., object], arguments: list[object], __: object
) -> object:
    return function(*arguments)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self, file: object, on_buffer: Callable[[pickle.PickleBuffer], None], views: arrays.Views
    ) -> None:
        super().__init__(file, protocol=5, buffer_callback=on_buffer)
        self._views, self._depth_in_pandas = views, 0

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if isinstance(obj, io.TextIOWrapper) and obj not in (sys.stdout, sys.stderr):
            raise TypeError("a file")  # cloudpickle would turn it into a copy in memory.
        if kind is _CACHED and obj.__module__ == "__main__":  # Or else only its name is saved.
            return _cached, (obj.cache_parameters(), obj.__wrapped__)
        if kind is types.CellType:
            return self._reduce_cell(obj)
        if kind is types.FunctionType:
            return self._reduce_function(obj)
        if kind is _Step:
            self._depth_in_pandas += obj.change
            return int, ()
        if kind.__name__.endswith("BlockManager") and kind.__module__.startswith("pandas."):
            # Frames share memory until one is written to, and a pickle has no record of that.
            function, arguments = obj.__reduce__()
            return _apply, (_Step(1), function, arguments, _Step(-1))
        if (numpy := sys.modules.get("numpy")) and isinstance(obj, numpy.ndarray):
            return self._views.reduce(obj, is_in_pandas=self._depth_in_pandas > 0)
        return super().reducer_override(obj)

    def _reduce_cell(self, cell: types.CellType) -> Any:
        """It is filled after it is made, as it may hold the function that it belongs to."""
        try:
            return _empty_cell, (), (cell.cell_contents,), None, None, _fill_cell
        except ValueError:
            return _empty_cell, ()

    def _reduce_function(self, function: types.FunctionType) -> Any:
        """cloudpickle would give it copies of its globals and of its closure."""
        if (recipe := super().reducer_override(function)) is NotImplemented:
            return recipe  # It is saved by its name.
        make, (code, namespace, name, defaults, _), (attributes, slots), *rest = recipe
        slots = {**slots, "__closure__": None}
        module = function.__globals__.get("__name__", "")
        if function.__globals__ is getattr(sys.modules.get(module), "__dict__", None):
            namespace, slots["__globals__"] = _Call(_namespace, module), {}
        arguments = code, namespace, name, defaults, function.__closure__
        return make, arguments, (attributes, slots), *rest
