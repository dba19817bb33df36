"""A pickler that keeps what objects share: namespaces, closures and the memory of arrays.

Saved files name the functions here and in arrays.py, so their names are part of the format.
"""

import functools
import importlib
import io
import sys
import types
from pickle import PickleBuffer
from typing import Any

import cloudpickle

from .arrays import Views

_CACHED: Any = type(functools.cache(len))
"""The type of a function that `functools.cache` or `lru_cache` has wrapped."""


class _Recipe:
    """Wraps a result of `__reduce__` as a value, which loads as the object that it describes."""

    def __init__(self, recipe: tuple[Any, ...]) -> None:
        self._recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        function, *rest = self._recipe
        return functools.partial(function), *rest  # pickle would insist that `__newobj__` makes us.


class _Step:
    """Tells the pickler that it is entering (1) or leaving (-1) the inside of a pandas object."""

    def __init__(self, change: int) -> None:
        self.change = change


def _namespace(module: str = "__main__") -> dict[str, Any]:
    """Return a module's globals, so that a loaded function shares them instead of a copy."""
    return vars(importlib.import_module(module))


def _cached(parameters: dict[str, Any], function: Any) -> Any:
    """Rebuild a function that `lru_cache` had wrapped, with an empty cache."""
    return functools.lru_cache(**parameters)(function)


def _empty_cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, contents: tuple[object]) -> None:
    (cell.cell_contents,) = contents


def _middle(_: object, value: object, __: object) -> object:
    """Return the value that was pickled between two `_Step` marks."""
    return value


def _modules_own(module: str, name: str, kind: type) -> object:
    """Return the object that importing `module` makes under `name`, or else a blank `kind`.

    The module's functions may hold that very object, so the saved state is put into it.
    """
    namespace = _namespace(module)
    found = namespace.get(name)
    first_name = next((each for each, value in namespace.items() if value is found), None)
    return found if type(found) is kind and first_name == name else object.__new__(kind)


def _is_inside_of_pandas(kind: type) -> bool:
    """Return whether this is one of the types in which pandas keeps a frame's arrays."""
    is_pandas = str(kind.__module__).partition(".")[0] == "pandas"
    return is_pandas and kind.__name__.endswith(("BlockManager", "Index"))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles with protocol 5, and adds the memory of each array to `buffers`."""

    def __init__(
        self, file: object, buffers: list[PickleBuffer], views: Views, in_modules: dict[int, str]
    ) -> None:
        """`in_modules` names the data in the sandbox's own modules as `module.name`, by its id."""
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        self._views, self._in_modules = views, in_modules
        self._depth_in_pandas = 0

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if isinstance(obj, io.TextIOWrapper) and obj not in (sys.stdout, sys.stderr):
            raise TypeError("a file")  # cloudpickle would turn it into a copy in memory.
        if kind is _CACHED and obj.__module__ == "__main__":  # pickle would save only its name.
            return _cached, (obj.cache_parameters(), obj.__wrapped__)
        if kind is types.CellType:
            return self._reduce_cell(obj)
        if kind is types.FunctionType:
            return self._reduce_function(obj)
        if kind is _Step:
            self._depth_in_pandas += obj.change
            return int, ()
        if _is_inside_of_pandas(kind):
            # Frames share memory until one is written to, and a pickle has no record of that.
            return _middle, (_Step(1), _Recipe(obj.__reduce_ex__(5)), _Step(-1))
        if (numpy := sys.modules.get("numpy")) and isinstance(obj, numpy.ndarray):
            return self._views.reduce(obj, is_in_pandas=self._depth_in_pandas > 0)
        if id(obj) in self._in_modules and hasattr(obj, "__dict__"):
            return self._reduce_modules_own(obj)
        return super().reducer_override(obj)

    def _reduce_modules_own(self, obj: object) -> Any:
        """Reduce a module's plain instance, so that its state loads into the imported one."""
        kind = type(obj)
        methods = ("__new__", "__reduce__", "__reduce_ex__")
        if any(getattr(kind, method) is not getattr(object, method) for method in methods):
            return NotImplemented
        module, _, name = self._in_modules[id(obj)].rpartition(".")
        return _modules_own, (module, name, kind), *obj.__reduce_ex__(5)[2:]

    def _reduce_cell(self, cell: types.CellType) -> Any:
        """Reduce a closure's cell. It is filled after it is made, as it may hold its function."""
        try:
            return _empty_cell, (), (cell.cell_contents,), None, None, _fill_cell
        except ValueError:
            return _empty_cell, ()

    def _reduce_function(self, function: types.FunctionType) -> Any:
        """Reduce a function so that it shares its globals and closure, which cloudpickle copies."""
        if (recipe := super().reducer_override(function)) is NotImplemented:
            return recipe  # It is saved by its name.
        make, (code, namespace, name, defaults, _), (attributes, slots), *rest = recipe
        slots = {**slots, "__closure__": None}
        module = function.__globals__.get("__name__", "")
        if function.__globals__ is getattr(sys.modules.get(module), "__dict__", None):
            namespace, slots["__globals__"] = _Recipe((_namespace, (module,))), {}
        arguments = code, namespace, name, defaults, function.__closure__
        return make, arguments, (attributes, slots), *rest
