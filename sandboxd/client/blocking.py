"""Makes blocking methods from asynchronous ones, keeping their signatures and docstrings.

Over the blocking transport a coroutine never suspends, so it runs to its end without an event loop.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Facade(Generic[T]):
    """A blocking object, whose methods run those of the asynchronous object `inner`."""

    def __init__(self, inner: T) -> None:
        self._inner = inner


def finish(work: Awaitable[T]) -> T:
    """Run a coroutine that never suspends, and return its result."""
    try:
        work.__await__().send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    raise RuntimeError("A blocking call tried to suspend.")


def wrapped(
    method: Callable[Concatenate[Any, P], Awaitable[Any]], facade: Callable[[Any], T]
) -> Callable[Concatenate[Any, P], T]:
    """Return the blocking form of a method whose result needs a blocking `facade` too."""

    @wraps(method)
    def blocking(self: Facade[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return facade(finish(method(self._inner, *args, **kwargs)))

    return blocking


def call(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    """Return the blocking form of an asynchronous method."""
    return wrapped(method, lambda result: result)


def iterate(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    """Return the blocking form of a method that gives an asynchronous iterator."""

    @wraps(method)
    def blocking(self: Facade[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._inner, *args, **kwargs)
        while True:
            try:
                yield finish(items.__anext__())
            except StopAsyncIteration:
                return

    return blocking
