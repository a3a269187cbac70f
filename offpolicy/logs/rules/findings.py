"""Broken rules, counted over batches and told in one message."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from offpolicy.arrays import Flags, Ints
from offpolicy.errors import InputError, LogError, counted, described
from offpolicy.logs.batch import Batch
from offpolicy.logs.columns import ROW


@dataclass(frozen=True)
class Rule:
    """What is wrong when a rule is broken, as in 'column X <problem> in 3 rows', and the fix.

    Of several broken rules, the one of lowest `rank` is told, since it may cause the others.
    """

    name: str
    problem: str
    fix: str
    error: type[InputError] = LogError
    rank: int = 1


@dataclass(frozen=True)
class Violation:
    """A broken rule: in how many rows, and the first of them by its number and in words."""

    rule: Rule
    column: str
    rows: int
    row: int
    example: str

    def merge(self, other: "Violation") -> "Violation":
        return replace(min(self, other, key=lambda v: v.row), rows=self.rows + other.rows)

    def message(self, file_of: Callable[[int], tuple[str, int]]) -> str:
        file, row = file_of(self.row)
        return (
            f"{file}: column {self.column!r} {self.rule.problem} in {counted(self.rows, 'row')}, "
            f"for example in row {row:,} ({self.example}). {self.rule.fix}"
        )


class BrokenRulesError(Exception):
    """Raised by work on a batch, so that the violations of all batches are counted together."""

    def __init__(self, violations: Iterable[Violation]) -> None:
        self.violations = list(violations)


def violations(
    batch: Batch, rule: Rule, roles: str | tuple[str, ...], broken: Flags | Ints
) -> list[Violation]:
    """The violation, if any, of the rows that `broken` marks or lists.

    `roles` are the roles, or the batch names, of the columns at fault.
    """
    positions = np.flatnonzero(broken) if broken.dtype == bool else broken
    if not len(positions):
        return []
    first = int(positions[batch.frame[ROW].to_numpy()[positions].argmin()])
    at_fault = [
        column
        for column in batch.columns
        if (column.name == roles if isinstance(roles, str) else column.role in roles)
    ]
    context = [c for c in batch.columns if c.role in ("episode", "step", "time")]
    example = {c.label: batch.frame[c.name][first] for c in (*context, *at_fault)}
    label = ", ".join(column.label for column in at_fault)
    row = batch.frame[ROW][first]
    return [Violation(rule, label, len(positions), row, described(example))]


@dataclass
class Findings:
    """The violations so far, and the episodes that start at the lowest step seen so far.

    Those are kept in the form of a violation: they become one if a lower start turns up.
    """

    broken: dict[tuple[Rule, str], Violation] = field(default_factory=dict)
    first_step: tuple[int, Violation] | None = None

    def add(self, found: Iterable[Violation]) -> None:
        for violation in found:
            key = violation.rule, violation.column
            self.broken[key] = (
                violation.merge(self.broken[key]) if key in self.broken else violation
            )

    def in_order(self) -> list[Violation]:
        return sorted(self.broken.values(), key=lambda v: (v.rule.rank, v.row, v.rule.name))

    def merge(self, other: "Findings") -> None:
        self.add(other.broken.values())
        if self.first_step is None or other.first_step is None:
            self.first_step = self.first_step or other.first_step
            return
        early, late = sorted((self.first_step, other.first_step), key=lambda start: start[0])
        if early[0] == late[0]:
            self.first_step = early[0], early[1].merge(late[1])
        else:
            self.first_step = early
            self.add([late[1]])
