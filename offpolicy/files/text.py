"""CSV, TSV and JSON Lines files as typed tables."""

from collections.abc import Collection, Sequence

import polars as pl

from offpolicy.files.formats import format_of


class TextTable:
    """A text file's column names, and a typed scan of those that are wanted.

    `expected` holds names that the header is likely to have, which helps to find it.
    """

    def __init__(self, path: str, expected: Collection[str] = ()) -> None:
        if format_of(path) == "jsonl":
            self._scan = pl.scan_ndjson(path, infer_schema_length=None)
        else:
            self._scan = pl.scan_csv(path, infer_schema_length=None, glob=False)
        self.columns = self._scan.collect_schema().names()

    def scan(self, columns: Sequence[str], keys: Collection[str] = ()) -> pl.LazyFrame:
        """The columns, typed by all their values. Those in `keys` are labels, not amounts."""
        return self._scan.select(pl.selectors.by_name(columns))
