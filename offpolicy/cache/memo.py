"""Mapping work over tasks, with a cache that spares the work which was done before."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from offpolicy.cache.entries import Cache
from offpolicy.parallel import ordered_map

Item = TypeVar("Item")
Input = TypeVar("Input")
Outcome = TypeVar("Outcome")
Stored = TypeVar("Stored")


@dataclass(frozen=True)
class Reuse(Generic[Outcome]):
    """Allows the outcomes of work on batches to be cached.

    Attributes:
        facts: All that an outcome depends on, besides the rows of its batch.
        moved: An outcome as it would be if its rows had numbers that are higher by so many.
        by_position: Whether no such change is enough, so that rows must keep their numbers.
    """

    facts: object
    moved: Callable[[Outcome, int], Outcome] = lambda outcome, _: outcome
    by_position: bool = False


@dataclass(frozen=True)
class Memo(Generic[Item, Outcome, Stored]):
    """How the outcomes of a list of items are kept.

    Attributes:
        keys: Each item's key.
        verify: Raises if an item's files are no longer those that its key stands for.
        packed: An outcome as plain data, or None if it is not to be kept.
        unpacked: The reverse.
    """

    cache: Cache
    keys: Sequence[str]
    verify: Callable[[Item], None] = lambda _: None
    packed: Callable[[Item, Outcome], Stored | None] = lambda _, outcome: outcome  # type: ignore[assignment,return-value]
    unpacked: Callable[[Item, Stored], Outcome] = lambda _, stored: stored  # type: ignore[assignment,return-value]


def cached_map(
    work: Callable[[Input], Outcome],
    items: Sequence[Item],
    inputs: Callable[[Sequence[Item]], Iterable[Input]],
    executor: Executor | None,
    memo: Memo[Item, Outcome, Any] | None,
    then: Callable[[Outcome], Any] = lambda outcome: outcome,
) -> Iterator[Any]:
    """`then(work(input))` for each item, in order. `inputs` sees only the items not in the cache.

    The cache is read and written on this machine, so workers need not share it.
    """
    if memo is None:
        yield from map(then, ordered_map(work, inputs(items), executor, len(items)))
        return

    def kept(index: int, outcome: Outcome) -> Any:
        memo.verify(items[index])
        if (packed := memo.packed(items[index], outcome)) is not None:
            memo.cache.save(memo.keys[index], packed)
        return then(outcome)

    def computed(indexes: list[int]) -> Iterator[Any]:
        wanted = inputs([items[index] for index in indexes]) if indexes else []
        if executor is not None:
            return map(kept, indexes, ordered_map(work, wanted, executor, len(indexes)))
        numbered = zip(indexes, wanted, strict=True)
        return ordered_map(lambda pair: kept(pair[0], work(pair[1])), numbered, None, len(indexes))

    def loaded(index: int) -> Any:
        found = memo.cache.load(memo.keys[index])
        return None if found is None else then(memo.unpacked(items[index], found))

    is_stored = [key in memo.cache for key in memo.keys]
    new = computed([index for index, flag in enumerate(is_stored) if not flag])
    stored = [index for index, flag in enumerate(is_stored) if flag]
    old = ordered_map(loaded, stored, waits=memo.cache.waits_for(memo.keys))
    for index, flag in enumerate(is_stored):
        outcome = next(old if flag else new)
        yield next(computed([index])) if outcome is None else outcome
