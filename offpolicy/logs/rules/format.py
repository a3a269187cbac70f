"""The rules of the log format. Every command holds every column that it reads to them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Ints
from offpolicy.logs.batch import Batch, changes, order_of
from offpolicy.logs.columns import ROW, Column
from offpolicy.logs.rules.findings import Findings, Rule, Violation, violations
from offpolicy.logs.window import Window
from offpolicy.roles import ROLES, WHERE

_ROUNDING = 1e-6
# Below this, 1 / propensity is no longer a float.
_LEAST_PROPENSITY = 1e-308
# Above this, sums of cubes are no longer floats.
_LARGEST = 1e50
# A policy holds its own columns to its own rules.
_DROP = "Correct these rows, or filter out their whole episodes."
_REUSED_IDS = (
    "Episode ids that are reused, for example across days, are the usual cause: add the day to "
    "the key, as in --episode day --episode id."
)
_LOST_ROWS = (
    "Rows are missing: add the files that hold them, or filter out these episodes. If the "
    "column only orders the rows, name it with --time."
)

NULL = Rule("null", "is null", _DROP, rank=0)
NOT_A_NUMBER = Rule(
    "not_finite",
    "is null, infinite or not a number",
    f"Text such as $12.50 counts as null: save plain numbers. {_DROP}",
    rank=0,
)
NOT_A_FLAG = Rule("not_boolean", "is null or neither true nor false", _DROP, rank=0)
NOT_A_STEP = Rule(
    "not_integer", "is null or not a whole number", f"{_DROP} Name a timestamp with --time.", rank=0
)
NOT_A_TIME = Rule(
    "not_a_time",
    "is null, or is text that does not sort by time",
    "Store it as a timestamp, a number or ISO text such as 2025-01-31T09:30:00, all with an "
    "offset or all without.",
    rank=0,
)
NOT_A_DATE = Rule(
    "not_a_date",
    "is null or no ISO 8601 date",
    f"Text such as 31/01/2025 counts as null: write 2025-01-31. {_DROP}",
    rank=0,
)
TOO_LARGE = Rule(
    "too_large",
    f"is larger than {_LARGEST:g}",
    "Rescale it, or correct a stand-in for a missing value.",
)
ZERO_PROPENSITY = Rule(
    "zero_propensity",
    "is 0",
    "An action that was taken had a probability above 0. Log it with more digits, or log its "
    "logarithm and use --log-propensity.",
)
NEGATIVE_PROPENSITY = Rule(
    "negative_propensity", "is negative", "If these are logarithms, use --log-propensity."
)
ABOVE_ONE = Rule(
    "above_one",
    "is above 1",
    "Give probabilities, not percentages or weights. For continuous actions, pass --density.",
)
POSITIVE_LOGARITHM = Rule(
    "positive_logarithm",
    "is above 0",
    "If these are probabilities, use --propensity. For continuous actions, pass --density.",
)
NEGATIVE_TARGET = Rule(
    "negative_target", "is negative", "Give the target's probability of the logged action."
)
NOT_POSITIVE = Rule(
    "not_positive", "is 0 or negative", "Give 1 / the chance that the episode was kept."
)
VARIES = Rule(
    "varies_in_episode",
    "changes within an episode",
    "It must be known before the episode's first action: use its value at the first step.",
    rank=2,
)
REPEATED_STEP = Rule(
    "repeated_step", "repeats within an episode", f"{_REUSED_IDS} Otherwise remove doubled rows."
)
TIED_TIME = Rule(
    "tied_time",
    "ties with another row of its episode",
    "Remove doubled rows, or order the rows with a finer time or with --step.",
)
MISSING_STEP = Rule("missing_step", "skips a step", _LOST_ROWS)
LATE_START = Rule("late_start", "starts later than in other episodes", _LOST_ROWS, rank=2)
SCATTERED = Rule(
    "scattered_episode",
    "returns to an earlier episode",
    "With no step or time, an episode's rows must be together. Name the column that orders them "
    f"with --step or --time. {_REUSED_IDS}",
)
AFTER_THE_END = Rule(
    "after_the_end",
    "is true before the last row of an episode",
    f"Rows follow the end. {_REUSED_IDS}",
    rank=2,
)
PARTLY_MATCHED = Rule(
    "partly_matched",
    "is not true, though it is in other rows of the episode,",
    "where keeps or drops whole episodes, by what was known before their first action. To choose "
    "episodes by the date of their start, use a job's [window], or test the earliest time, as in "
    "min(day) over (partition by episode) >= date '2025-01-01'. To cut them short, use --horizon.",
    rank=-1,
)
_IF_NULL = {"counter": NOT_A_STEP, "time": NOT_A_TIME, "date": NOT_A_DATE, "flag": NOT_A_FLAG}


def inspect(batch: Batch, density: bool, window: Window | None = None) -> Findings:
    """Every rule that the batch breaks. Episodes that a window cuts may start at any step."""
    findings = Findings()
    for column in batch.columns:
        for rule, broken in _column_rules(batch, column, density):
            findings.add(violations(batch, rule, column.name, broken))
    structure = [c.name for c in batch.columns if c.role in ("episode", "step", "time")]
    # Order means nothing among rows whose episode or step is unknown.
    if batch.has("episode") and not any(batch.frame[name].has_nulls() for name in structure):
        findings.add(_order_violations(batch))
        if batch.has("step") and not (window and window.cuts):
            _note_starts(batch, findings)
    return findings


def matching(batch: Batch) -> tuple[Batch, list[Violation]]:
    """The episodes that `where` keeps, and the fault of those that it would cut."""
    matches = batch.frame[WHERE].cast(pl.Boolean).fill_null(False).to_numpy()
    matched = batch.total(matches.astype(np.float64))
    is_whole = matched == batch.lengths
    is_cut = np.repeat((matched > 0) & ~is_whole, batch.lengths)
    return batch.only(is_whole), violations(batch, PARTLY_MATCHED, WHERE, is_cut & ~matches)


def _column_rules(
    batch: Batch, column: Column, density: bool
) -> Iterator[tuple[Rule, Flags | Ints]]:
    values, role = batch.frame[column.name], ROLES[column.role]
    if role.kind == "number":
        yield from _number_rules(values, column.role, density)
    elif not role.nullable and (values.has_nulls() or values.dtype.is_float()):
        known = values.fill_nan(None) if values.dtype.is_float() else values
        yield _IF_NULL.get(role.kind, NULL), known.is_null().to_numpy()
    if role.kind == "time" and values.dtype == pl.String and batch.has("episode"):
        yield NOT_A_TIME, _unsortable(batch, values)
    if role.constant and batch.longest > 1:
        yield VARIES, _following(changes(values.to_frame()) & batch.continues)
    if role.kind == "flag" and batch.has("episode"):
        has_ended = values.fill_null(False).to_numpy()[:-1]
        yield AFTER_THE_END, np.flatnonzero(has_ended & batch.continues)


def _number_rules(values: pl.Series, role: str, density: bool) -> Iterator[tuple[Rule, Flags]]:
    numbers = values.to_numpy()
    low, high = numbers.min(), numbers.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        finite = np.isfinite(numbers)
        yield NOT_A_NUMBER, ~finite
        numbers, low, high = np.where(finite, numbers, np.nan), -np.inf, np.inf
    if max(-low, high) > _LARGEST:
        yield TOO_LARGE, np.abs(numbers) > _LARGEST
    if role == "propensity" and low < _LEAST_PROPENSITY:
        yield NEGATIVE_PROPENSITY, numbers < 0
        yield ZERO_PROPENSITY, (numbers >= 0) & (numbers < _LEAST_PROPENSITY)
    if role == "target" and low < 0:
        yield NEGATIVE_TARGET, numbers < 0
    if role == "sample_weight" and low <= 0:
        yield NOT_POSITIVE, numbers <= 0
    if role in ("propensity", "target") and high > 1 and not density:
        yield ABOVE_ONE, numbers > 1 + _ROUNDING
    if role == "log_propensity" and high > 0 and not density:
        yield POSITIVE_LOGARITHM, numbers > _ROUNDING


def _unsortable(batch: Batch, text: pl.Series) -> Flags:
    """Text sorts by time only at a fixed width, and only if it is no day-first or spelled date."""
    broken = text.str.contains(r"^\d\d?[/.-]\d\d?[/.-]\d|(?i)[ap]m$|[ ,]").fill_null(False)
    widths_differ = changes(text.str.len_bytes().to_frame()) & batch.continues
    unsortable: Flags = broken.to_numpy() | np.append(False, widths_differ)
    return unsortable


def _order_violations(batch: Batch) -> list[Violation]:
    order = order_of(batch.columns)
    if order == "time":
        tied = ~changes(batch.frame.select(order)) & batch.continues
        return violations(batch, TIED_TIME, order, _following(tied))
    counter = batch.frame[order].to_numpy()
    irregular = _following((np.diff(counter) != 1) & batch.continues)
    if order == ROW:
        return violations(batch, SCATTERED, ("episode",), irregular)
    repeats = counter[irregular] == counter[irregular - 1]
    return [
        *violations(batch, REPEATED_STEP, order, irregular[repeats]),
        *violations(batch, MISSING_STEP, order, irregular[~repeats]),
    ]


def _note_starts(batch: Batch, findings: Findings) -> None:
    first_steps = batch.frame["step"].to_numpy()[batch.starts]
    lowest = int(first_steps.min())
    on_time = first_steps == lowest
    findings.add(violations(batch, LATE_START, "step", batch.starts[~on_time]))
    findings.first_step = lowest, violations(batch, LATE_START, "step", batch.starts[on_time])[0]


def _following(between_rows: Flags) -> Ints:
    """From flags on the gaps between rows to the positions of the rows after those gaps."""
    return np.flatnonzero(between_rows) + 1
