"""The seam for sources: a `Source` gives the `Part`s of a log, and each has its `LazyRows`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from offpolicy.errors import LogError
from offpolicy.files.formats import reading
from offpolicy.files.lazy_rows import LazyRows
from offpolicy.files.storage import Stamp, stamp_of


@dataclass(frozen=True, eq=False)
class Part:
    """One file, frame or other share of a log.

    Attributes:
        label: Its name in messages, such as the path of a file.
        data: Its rows.
        schema: Those of their columns that may be read.
        partitions: Constant columns that are not stored with the rows.
        contents: A name that changes whenever the rows do, under which a cache keeps work on
            them. A file is given one from its bytes. Any other part without one is never cached.
        stamp: A file's size and times when it was found, if it could change in place.
        size: Its bytes in storage, or 0 if that is not known.
        location: A stamped file's path from any working folder.
        description: Its line in a report, if the label tells too little.
        is_unmatched: `where` is known to hold in none of its rows. It is read only for the keys
            of its episodes, to make sure that none which is kept goes on in it.
    """

    label: str
    data: LazyRows
    schema: dict[str, pl.DataType]
    partitions: dict[str, pl.Expr] = field(default_factory=dict)
    contents: str | None = None
    stamp: Stamp | None = None
    size: int = 0
    location: str = ""
    description: str = ""
    is_unmatched: bool = False

    @classmethod
    def of(cls, label: str, data: LazyRows, **attributes: Any) -> "Part":
        """The part with all the columns of these rows."""
        return cls(label, data, data.schema, **attributes)

    @property
    def rows(self) -> int | None:
        return self.data.count

    @property
    def columns(self) -> list[str]:
        return [*self.schema, *self.partitions]

    def scan(self, columns: Sequence[str] = (), keys: Collection[str] = ()) -> pl.LazyFrame:
        """`LazyRows.scan`, with the partition columns."""
        rows = self.data.scan(columns, keys)
        return rows.with_columns(**self.partitions) if self.partitions else rows

    def sliced(self, offset: int, length: int) -> "Part":
        return replace(self, data=self.data.slice(offset, length))

    def has_changed(self) -> bool:
        with reading(self.label):
            return self.stamp is not None and stamp_of(self.location or self.label) != self.stamp


class Source(ABC):
    """Where a log is kept.

    Attributes:
        paths: The files, folders and globs that outputs stay clear of.
        label: Its name in messages, if that of its first part tells too little.
        why_unordered: The reason, if the order in which its rows are read means nothing.
        parts_cached_apart: With a cache, so many parts get batches of their own however small they
            are, and ever fewer of those after them. A new part then has no other read again.
    """

    paths: Sequence[str] = ()
    label = ""
    why_unordered = ""
    parts_cached_apart = 0

    @property
    def record(self) -> dict[str, Any]:
        """What a job's manifest says of it, beside the stamps of its files. It holds no secret."""
        return {}

    def bounds(self, column: str) -> pl.DataFrame | None:
        """What is known of a column without reading it, for each part by its `label`.

        No value is below `low` or above `high`, which are null where unknown. `has_nulls` is false
        only where no value is missing, and `is_null` true only where all are.
        """
        return None

    @abstractmethod
    def parts(self, expected: Collection[str]) -> Sequence[Part]:
        """At least one part, in the log's order. `expected` are likely names of its columns.

        It is called once for each `scan_logs`, and the parts must go on giving the same rows.
        """


def changed_while_read(label: str) -> LogError:
    return LogError(
        f"{label} changed while it was being read, or since scan_logs found it. Run again, from a "
        "new scan, once it is complete."
    )
