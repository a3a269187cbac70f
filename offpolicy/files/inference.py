"""Choosing the type of each text column from all its cells, usually in one pass.

The first rows propose the narrowest reading that fits them. A pass over the file either confirms
it or returns a cell that it does not fit, which joins the sample for the next proposal.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import polars as pl

from offpolicy.errors import FileError
from offpolicy.files import cells

_SAMPLE_ROWS = 500


def infer(
    text: pl.LazyFrame,
    columns: Mapping[str, str],
    keys: Collection[str],
    *,
    path: str,
    usual_mark: str,
    also: Collection[pl.Expr] = (),
) -> tuple[list[pl.Expr], dict[str, Any]]:
    """An expression that types each column, and the aggregates `also`, which share the first pass.

    Args:
        text: The cells, all as text.
        columns: The user's name for each column of `text` that is wanted.
        keys: The user's names of those that hold labels.
        usual_mark: The decimal mark to expect if the numbers show none.
    """
    head = text.select(*columns).head(_SAMPLE_ROWS).collect()
    amounts = [column for column, name in columns.items() if name not in keys]
    mark = _decimal_mark(head, amounts) or usual_mark
    samples = {column: head[column].drop_nulls() for column in columns}
    typed: dict[str, pl.Expr] = {}
    facts: dict[str, Any] = {}
    while samples:
        checks = [] if facts else list(also)
        for column, sample in samples.items():
            label = column not in amounts
            # Outside a file of semicolons, the label "1,2" is a pair and not a number.
            proposal = _proposal(sample, label, usual_mark if label else mark)
            if proposal:
                typed[column], misfit = proposal
                checks.append(pl.col(column).filter(misfit).first())
            else:
                where = f"{path}, column {columns[column]!r}"
                if not label:
                    _refuse_mixed_zones(sample, where)
                cell = cells.trimmed(pl.col(column))
                is_text = label or not _mostly_numbers(sample)
                typed[column] = cell if is_text else _loose_numbers(text, cell, mark, where)
        found = text.select(checks).collect().row(0, named=True) if checks else {}
        facts = facts or found
        samples = {
            column: sample.extend_constant(found[column], 1)
            for column, sample in samples.items()
            if found.get(column) is not None
        }
    return [typed[column].alias(name) for column, name in columns.items()], facts


def typed_labels(labels: Sequence[str]) -> pl.Series:
    """Labels in the type that a file's column of them would have."""
    text = pl.Series("label", labels, pl.String)
    proposal = _proposal(text, label=True, mark=".")
    return text.to_frame().select(proposal[0]).to_series() if proposal else text


def _decimal_mark(head: pl.DataFrame, amounts: Collection[str]) -> str | None:
    """The mark that the first rows' numbers show beyond doubt; a point if they show both."""
    if not amounts:
        return None
    values = pl.concat([head[column] for column in amounts]).str.strip_chars()
    for mark in ".,":
        marked = values.filter(values.str.contains(mark, literal=True))
        # Most files have such a number, which spares them the costlier pattern.
        if marked.str.contains(r"^-?0[.,]\d+$").any():
            return mark
        if len(marked) and pl.select(cells.shows_mark(pl.lit(marked), mark).any()).item():
            return mark
    return None


def _proposal(sample: pl.Series, label: bool, mark: str) -> tuple[pl.Expr, pl.Expr] | None:
    """The first reading that fits the sample, and the test for a cell that it does not fit."""
    untidy = sample.str.contains(r"^\s|\s$|^$").any()
    cell = cells.trimmed(pl.col(sample.name)) if untidy else pl.col(sample.name)
    values = sample.to_frame().select(cell) if untidy else sample.to_frame()
    if values.to_series().str.contains(r"^[^\d+\-.,tTfFnNiI]").any():
        return None
    for reading in cells.readings(label=label, decimal_mark=mark):
        if values.select(reading(pl.first())).null_count().item() == values.null_count().item():
            return reading(cell), reading(cell).is_null() & cell.is_not_null()
    return None


def _mostly_numbers(sample: pl.Series) -> bool:
    number = cells.plain_number(pl.first(), ".").cast(pl.Float64, strict=False)
    values = sample.to_frame().select(cells.trimmed(pl.first())).drop_nulls()
    return bool(2 * values.select(number.count()).item() >= values.height)


def _loose_numbers(text: pl.LazyFrame, cell: pl.Expr, mark: str, where: str) -> pl.Expr:
    """Amounts with percent signs, grouping or mixed marks. With a bad cell they stay text."""
    value = pl.col("value")
    as_point = cells.plain_number(value, ".")
    facts = text.select(value=cell).select(
        *(cells.shows_mark(value, each).any().alias(f"shows {each}") for each in ".,"),
        *(value.filter(cells.is_ambiguous(value, each)).first().alias(each) for each in ".,"),
        numeric=(as_point.cast(pl.Float64, strict=False).is_not_null() | value.is_null()).all(),
        whole=(as_point.cast(pl.Int64, strict=False).is_not_null() | value.is_null()).all(),
    )
    found = facts.collect().row(0, named=True)
    shown = [each for each in ".," if found[f"shows {each}"]]
    if len(shown) == 1:
        mark = shown[0]
    elif doubtful := found["," if mark == "." else "."] or (shown and found[mark]):
        whole, part = doubtful[:-4], doubtful[-3:]
        raise FileError(
            f"{where}: {doubtful!r} is ambiguous, since its mark may set off decimals or "
            f"thousands. Save the numbers without thousands separators ({whole}{part}), or with "
            f"one decimal mark throughout and another digit ({whole}{mark}{part}0)."
        )
    plain = cells.plain_number(cell, mark)
    if not found["numeric"]:
        return plain
    return plain.cast(pl.Int64 if found["whole"] and mark == "." else pl.Float64)


def _refuse_mixed_zones(sample: pl.Series, where: str) -> None:
    values = sample.str.strip_chars()
    looks_dated = values.str.contains(r"^\d{4}-").all()
    if looks_dated and pl.select(cells.any_time(pl.lit(values)).is_not_null().all()).item():
        raise FileError(
            f"{where}: some times have a UTC offset and some have none, so their order is "
            "unknown. Give all of them an offset, or none."
        )
