"""Reports of progress on long work, which go nowhere unless someone listens."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

Listener: TypeAlias = Callable[[str, int, int], None]
Item = TypeVar("Item")

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    """Call `listener(task, done, total)` as work inside the block advances."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tracked(items: Iterable[Item], task: str, total: int) -> Iterator[Item]:
    """The items, with a report after each."""
    listener = _listener.get()
    for done, item in enumerate(items, start=1):
        if listener:
            listener(task, done, total)
        yield item
