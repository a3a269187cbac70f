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
        location: That file's path from any working folder.
        description: Its line in a report, if the label tells too little.
    """

    label: str
    data: LazyRows
    schema: dict[str, pl.DataType]
    partitions: dict[str, pl.Expr] = field(default_factory=dict)
    contents: str | None = None
    stamp: Stamp | None = None
    location: str = ""
    description: str = ""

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
    """Where a log is kept. `paths` are the files, folders and globs that outputs stay clear of."""

    paths: Sequence[str] = ()

    @abstractmethod
    def parts(self, expected: Collection[str]) -> Sequence[Part]:
        """At least one part, in the log's order. `expected` are likely names of its columns.

        It is called once, by `scan_logs`, so this is where a table settles on a snapshot.
        """


def changed_while_read(label: str) -> LogError:
    return LogError(
        f"{label} changed while it was being read, or since scan_logs found it. Run again, from a "
        "new scan, once it is complete."
    )
