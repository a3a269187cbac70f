"""Rows that have been found but not read, whatever holds them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

import polars as pl


class LazyRows(ABC):
    """A way to read some rows. It is pickled to reach a worker, so it holds no open connection.

    Attributes:
        schema: The stored types by name; `pl.Unknown` where only reading tells.
        count: The number of rows. None has them copied once, from start to end, before use.
        is_portable: Whether that copy may be made on another machine.
    """

    schema: dict[str, pl.DataType]
    count: int | None = None
    is_portable = True

    @abstractmethod
    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        """A query of all columns, in a fixed row order. Uncounted rows need give only `columns`.

        Those in `keys` hold labels, not amounts, which matters where types are inferred.
        """

    def scan_with(self, following: Sequence["LazyRows"]) -> pl.LazyFrame | None:
        """One query of these rows and those that follow, if there is a way to read them at once."""
        return None

    def slice(self, offset: int, length: int) -> "LazyRows":
        """A range of counted rows."""
        return self if length == self.count else _Slice(self, offset, length)


class _Slice(LazyRows):
    def __init__(self, whole: LazyRows, offset: int, length: int) -> None:
        self._whole, self._offset, self.schema, self.count = whole, offset, whole.schema, length

    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        return self._whole.scan(columns, keys).slice(self._offset, self.count)


class FrameRows(LazyRows):
    """A Polars frame, or a query, which may hold anything and so stays on this machine."""

    is_portable = False

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame, count: int | None) -> None:
        self._frame, self.schema, self.count = frame, dict(frame.collect_schema()), count

    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        return self._frame.lazy()

    def slice(self, offset: int, length: int) -> LazyRows:
        """Cut at once, so that a worker is sent only its own rows."""
        return FrameRows(self._frame.slice(offset, length), length)
