"""`check`: every rule that a log breaks, and a profile of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from offpolicy.errors import counted
from offpolicy.evaluation.passes import audit
from offpolicy.logs import Batch, Batches, Column, Logs, LogSource, as_logs
from offpolicy.logs.missing import naming_all_missing, needs_of_roles
from offpolicy.logs.rules.findings import BrokenRulesError, Findings, Violation
from offpolicy.logs.sources.reader import Reader
from offpolicy.policy.kinds import AsLogged
from offpolicy.policy.names import Policies, named_policies
from offpolicy.policy.needs import needs_of_policies
from offpolicy.policy.probabilities import Probabilities
from offpolicy.policy.weighting import TargetSource, Weighting
from offpolicy.result import Result
from offpolicy.roles import LOG_ROLES

_LENGTH = "steps per episode"


@dataclass(frozen=True, repr=False)
class Check(Result):
    """What `check` found.

    Attributes:
        problems: One row for each broken rule, with its count, an example and the fix. A test of
            the probabilities is about the whole log, and has only its message.
        profile: The range and the mean of each numeric role, and of the episodes' lengths.
        ok: Whether no rule is broken.
        notes: What is no fault of the log, but would keep `evaluate` from answering.
    """

    problems: pl.DataFrame
    profile: pl.DataFrame
    ok: bool
    files: int
    episodes: int
    steps: int
    notes: tuple[str, ...] = ()

    def summary(self) -> str:
        size = f"{counted(self.episodes, 'episode')} and {counted(self.steps, 'step')}"
        broken = "no rule" if self.ok else counted(self.problems.height, "rule")
        unplaced = self.problems.filter(pl.col("row").is_null())["message"]
        return "\n\n".join([f"The log breaks {broken}. It has {size}.", *unplaced, *self.notes])

    def shown(self) -> dict[str, pl.DataFrame]:
        problems = self.problems.filter(pl.col("row").is_not_null()).drop("message")
        return ({"problems": problems} if problems.height else {}) | {"profile": self.profile}


def check(logs: LogSource, policies: Policies = None) -> Check:
    """Validate a log, and any policies on it, and list every rule that they break.

    If they break none, the propensities are also given the statistical tests that `evaluate`
    makes. Broken rules are returned in the result. Only a log that cannot be read, or that lacks a
    column, raises an error.

    Args:
        logs: The result of `scan_logs`, or anything that it takes.
        policies: As for `evaluate`.
    """
    logs, targets = as_logs(logs), named_policies(policies)
    with naming_all_missing(
        logs, lambda: [*needs_of_roles(logs, "reward"), *needs_of_policies(logs, targets.values())]
    ):
        return _checked(logs, targets)


def _checked(logs: Logs, targets: Mapping[str, TargetSource]) -> Check:
    if not targets and (logs.behavior is not None or logs.present("propensity", "log_propensity")):
        targets = {"the logger": AsLogged()}
    weighting = Weighting.of(logs, targets)
    total, profiles = Findings(), []
    with Batches(logs, [*_columns(logs), *weighting.columns]) as batches:
        work = partial(_look, weighting=weighting)
        for findings, outcomes in batches.visit(work, "Checking", despite_faults=True):
            total.merge(findings)
            for figures, broken in outcomes:
                profiles += figures
                total.add(broken)
        problems = _problems(total.in_order(), batches.reader)
    objections = audit(logs, targets) if targets and problems.is_empty() else []
    faults = [(o.rule, o.column, o.message) for o in objections if o.kind != "suit"]
    unplaced = pl.DataFrame(
        faults, dict.fromkeys(("rule", "column", "message"), pl.String), orient="row"
    )
    problems = pl.concat([problems, unplaced], how="diagonal")
    notes = tuple(objection.message for objection in objections if objection.kind == "suit")
    profile = _merged(profiles)
    episodes, steps = profile.select("count", "total").row(0)
    profile = profile.select(
        "role", "column", "lowest", "highest", mean=pl.col("total") / pl.col("count")
    )
    return Check(
        problems, profile, problems.is_empty(), len(logs.parts), episodes, int(steps), notes
    )


def _columns(logs: Logs) -> list[Column]:
    """The columns that have a rule to break. A bandit's episodes have no ends to flag."""
    roles = [
        name
        for name, role in LOG_ROLES.items()
        if name not in ("episode", "step", "time")
        and not (role.nullable or (logs.bandit and role.kind == "flag"))
    ]
    return logs.structure() + logs.columns("reward") + logs.present(*roles)


def _look(batch: Batch, weighting: Weighting) -> tuple[list[tuple[Any, ...]], list[Violation]]:
    profile: list[tuple[Any, ...]] = [(_LENGTH, None, *_figures(batch.lengths.astype(np.float64)))]
    numeric = (column for column in batch.columns if column.kind == "number")
    profile += [(c.role, c.label, *_figures(batch.numbers(c.name))) for c in numeric]
    try:
        Probabilities(batch, weighting)
    except BrokenRulesError as error:
        return profile, error.violations
    return profile, []


def _figures(numbers: np.ndarray) -> tuple[int, float, float | None, float | None]:
    numbers = numbers[np.abs(numbers) <= 1e290]
    if not len(numbers):
        return 0, 0.0, None, None
    return len(numbers), numbers.sum(), numbers.min(), numbers.max()


def _merged(profiles: list[tuple[Any, ...]]) -> pl.DataFrame:
    schema: dict[str, Any] = {"role": pl.String, "column": pl.String, "count": pl.Int64}
    schema |= dict.fromkeys(("total", "lowest", "highest"), pl.Float64)
    return (
        pl.DataFrame(profiles, schema, orient="row")
        .group_by("role", "column", maintain_order=True)
        .agg(
            pl.col("count").sum().replace(0, None),
            pl.sum("total"),
            pl.min("lowest"),
            pl.max("highest"),
        )
    )


def _problems(broken: list[Violation], reader: Reader) -> pl.DataFrame:
    rows = [
        (
            v.rule.name,
            v.column,
            v.rows,
            *reader.file_of(v.row),
            v.example,
            v.message(reader.file_of),
        )
        for v in broken
    ]
    schema: dict[str, Any] = {
        "rule": pl.String,
        "column": pl.String,
        "rows": pl.Int64,
        "file": pl.String,
    }
    schema |= {"row": pl.Int64, "example": pl.String, "message": pl.String}
    return pl.DataFrame(rows, schema, orient="row")
