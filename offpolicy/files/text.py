"""CSV, TSV and JSON Lines files as typed tables."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import compress

import polars as pl

from offpolicy.errors import FileError, counted, suggestion
from offpolicy.files.cells import trimmed
from offpolicy.files.formats import format_of
from offpolicy.files.header import find_header, require_whole_last_line
from offpolicy.files.inference import infer
from offpolicy.files.lazy_rows import LazyRows
from offpolicy.files.lines import (
    LINE,
    NUMBER,
    decoding_json,
    json_object,
    reading_text,
    scan_filled_lines,
    scan_lines,
)
from offpolicy.files.names import UNNAMED, distinct_names, find_column, folded
from offpolicy.files.spelling import unguarded
from offpolicy.files.storage import located, scan_options

_HEAD_LINES = 50
# Numbers that Python writes, and JSON forbids.
_CONSTANT = "(NaN|-?Infinity)"


class EmptyFileError(FileError):
    """A text file with nothing in it, which among other files is just a day without rows."""

    def __str__(self) -> str:
        return f"{self.args[0]} is empty. Check the path, and the job that writes it."


class TextTable(LazyRows):
    """A text file's column names, and a typed scan of those that are wanted.

    `expected` holds names that the header is likely to have, which helps to find it.
    """

    def __init__(self, path: str, expected: Collection[str] = ()) -> None:
        self._path, self._expected = path, expected
        with reading_text(path):
            self._file = (_JsonLines if format_of(path) == "jsonl" else _Csv)(path, expected)
        self.schema = dict.fromkeys(self._file.names, pl.Unknown())
        self.count = None if self._file.has_rows else 0

    def __reduce__(self) -> tuple[type, tuple[str, Collection[str]]]:
        """A worker opens the file itself, with its own credentials."""
        return TextTable, (located(self._path), self._expected)

    def scan(self, columns: Sequence[str], keys: Collection[str] = ()) -> pl.LazyFrame:
        """The columns, typed by all their values. Those in `keys` are labels, not amounts.

        This streams through the file to settle the types. A column of amounts with a cell that is
        no number stays text, in which only such cells fail a cast to Float64.
        """
        for name in columns:
            if name not in self.schema:
                find_column(name, self.schema, self._path)
                hint = suggestion(name, self.schema)
                raise FileError(f"{self._path} has no column {name!r}. {hint}")
        if not columns:
            return pl.LazyFrame()
        with reading_text(self._path):
            return self._file.scan(columns, keys)


class _Csv:
    def __init__(self, path: str, expected: Collection[str]) -> None:
        self._path = path
        lines = scan_lines(path).head(_HEAD_LINES).collect()[LINE].to_list()
        if not any(line.strip() for line in lines):
            raise EmptyFileError(path)
        line_end = "\r" if len(lines) == 1 and "\r" in lines[0] else "\n"
        if line_end == "\r":
            lines = lines[0].split("\r", _HEAD_LINES)[:_HEAD_LINES]
        self._header = find_header(lines, expected)
        require_whole_last_line(path, self._header, lines)
        scan = partial(
            pl.scan_csv,
            path,
            has_header=False,
            separator=self._header.separator,
            skip_lines=self._header.line,
            eol_char=line_end,
            truncate_ragged_lines=True,
            **scan_options(path),
        )
        cells = scan(infer_schema=False).head(1).collect().row(0)
        names = pl.select(unguarded(trimmed(pl.lit(pl.Series(cells, dtype=pl.String))))).to_series()
        self.names = distinct_names([name or f"{UNNAMED}{at}" for at, name in enumerate(names)])
        below = lines[self._header.line + 1 :]
        self.has_rows = len(lines) == _HEAD_LINES or any(line.strip() for line in below)
        is_named = not set(map(folded, expected)).isdisjoint(map(folded, self.names))
        if not (self.has_rows or is_named) and names.cast(pl.Float64, strict=False).count():
            raise FileError(f"{path} has a row of values but no header. Add the columns' names.")
        # One column more than the header has catches rows whose cells have shifted.
        schema = dict.fromkeys(map(str, range(len(cells) + 1)), pl.String)
        self._text = scan(schema=schema, missing_columns="insert").slice(1)

    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        wanted = {str(self.names.index(name)): name for name in columns}
        excess = _is_filled(pl.col(str(len(self.names))))
        typed, facts = infer(
            self._text,
            wanted,
            keys,
            path=self._path,
            usual_mark="," if self._header.separator == ";" else ".",
            also=[
                excess.sum().alias("long"),
                _is_filled(pl.col(next(iter(wanted)))).all().alias("no blanks"),
            ],
        )
        if facts["long"]:
            first = self._text.select(excess.arg_true().first()).collect().item()
            raise FileError(
                f"{self._path} has more cells than its header in "
                f"{counted(facts['long'], 'row')}, first on line {first + self._header.line + 2}. "
                f"Put quotes around cells that hold {self._header.separator!r}, or name every "
                "column in the header."
            )
        rows = self._text
        if not facts["no blanks"]:
            rows = rows.filter(pl.any_horizontal(_is_filled(pl.all())))
        return rows.select(typed).with_columns(unguarded(pl.col(pl.String)).name.keep())


class _JsonLines:
    def __init__(self, path: str, expected: Collection[str]) -> None:
        self._path = path
        self._lines = scan_filled_lines(path)
        self.names: list[str] = []
        self._learn_names(self._lines.head(_HEAD_LINES))
        self.has_rows = True
        if not self.names:
            if self._lines.head(1).collect().is_empty():
                raise EmptyFileError(path)
            raise FileError(f"{path} begins with empty objects. Give each line its row's values.")
        if late := {folded(name) for name in expected} - set(map(folded, self.names)):
            self._learn_names(self._first_lines_with(late))

    def _learn_names(self, lines: pl.LazyFrame) -> None:
        rows = lines.select(NUMBER, LINE).collect().iter_rows()
        found = [name for row in rows for name in json_object(self._path, *row)]
        self.names = list(dict.fromkeys(self.names + found))

    def _first_lines_with(self, names: Collection[str]) -> pl.LazyFrame:
        pattern = rf'(?i)"\s*(?:{"|".join(map(pl.escape_regex, sorted(names)))})\s*"\s*:'
        lines = self._lines.filter(pl.col(LINE).str.contains(pattern))
        kind = pl.col(LINE).str.extract_all(pattern).list.unique().list.sort().list.join("")
        return lines.group_by(kind.alias("names")).first().sort(NUMBER)

    def scan(self, columns: Sequence[str], keys: Collection[str]) -> pl.LazyFrame:
        wanted = {str(at): name for at, name in enumerate(columns)}

        def typed(lines: pl.LazyFrame, nested: Collection[str]) -> pl.LazyFrame:
            text = self._text(lines, wanted, nested)
            # Counting makes the pass decode every line, even when all columns are text.
            also = [pl.all().count().name.prefix("count ")]
            types, _ = infer(text, wanted, keys, path=self._path, usual_mark=".", also=also)
            return text.select(types)

        with decoding_json(self._path, self._lines):
            try:
                return typed(self._lines, nested=())
            except pl.exceptions.ComputeError:
                amounts = [name for name in columns if name not in keys]
                return typed(self._without_constants(amounts), self._holding(columns, r"[\[{]"))

    def _without_constants(self, amounts: Sequence[str]) -> pl.LazyFrame:
        """The lines with null for NaN and Infinity, unless these stand for an amount."""
        has_any = self._lines.select(pl.col(LINE).str.contains(_CONSTANT).any()).collect().item()
        if not has_any or (amounts and self._holding(amounts, _CONSTANT)):
            return self._lines
        # A tab, which no JSON string holds, marks those outside strings.
        string_or_constant = rf'("(?:[^"\\]|\\.)*")|{_CONSTANT}'
        marked = pl.col(LINE).str.replace_all(string_or_constant, "${1}\t${2}")
        return self._lines.with_columns(marked.str.replace_all(rf"\t{_CONSTANT}", "null"))

    def _holding(self, names: Sequence[str], start: str) -> list[str]:
        """The names whose value begins like this on some line."""
        patterns = (rf'"{pl.escape_regex(name)}"\s*:\s*{start}' for name in names)
        tests = (pl.col(LINE).str.contains(p).any().alias(str(at)) for at, p in enumerate(patterns))
        return list(compress(names, self._lines.select(tests).collect().row(0)))

    @staticmethod
    def _text(
        lines: pl.LazyFrame, wanted: Mapping[str, str], nested: Collection[str]
    ) -> pl.LazyFrame:
        """Values as text, since one key may hold a number on one line and text on another."""
        flat = {column: name for column, name in wanted.items() if name not in nested}
        fields = pl.Struct(dict.fromkeys(flat.values(), pl.String))
        decoded = pl.col(LINE).str.json_decode(fields).struct.rename_fields(list(flat))
        as_json = {
            column: pl.col(LINE).str.json_path_match(f"$['{name}']")
            for column, name in wanted.items()
            if name in nested
        }
        if not flat:
            return lines.select(**as_json)
        return lines.select(decoded, **as_json).unnest(LINE)


def _is_filled(cell: pl.Expr) -> pl.Expr:
    return (cell.str.strip_chars_start() != "").fill_null(False)
