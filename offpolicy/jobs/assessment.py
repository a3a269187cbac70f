"""A job's evaluation, and what the dates of its rows tell."""

from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from offpolicy.errors import LogError, OptionError, counted
from offpolicy.evaluation.needs import needs_of_evaluation
from offpolicy.evaluation.options import KEYWORDS, Options, TimesTheLog, discount_of
from offpolicy.evaluation.passes import Assessment, assess
from offpolicy.jobs.coverage import Coverage
from offpolicy.jobs.forms import column_of, target_of
from offpolicy.jobs.period import Period, microseconds
from offpolicy.jobs.spec import Job
from offpolicy.jobs.survey import DAY, surveyed, within
from offpolicy.logs import Logs
from offpolicy.logs.missing import Need, naming_all_missing
from offpolicy.logs.rules.format import LATE_START
from offpolicy.logs.skipping import near_window
from offpolicy.logs.window import Span
from offpolicy.policy.weighting import TargetSource
from offpolicy.policy.written import KINDS
from offpolicy.roles import CLOCK

# Intervals that are tightest at 4 times the first run stay narrow both on it and long after.
_FIRST_PLAN = TimesTheLog(4)
_UNDATED = "newest_within_days needs a [window] that names the date column, or dates in time."
_ALL_IN_THE_FUTURE = (
    "all its rows are dated in the future, so newest_within_days cannot tell how fresh it is. "
    "Check the date column, and the unit under [window]."
)
_AFTER_DELETION = (
    "If old files were deleted, give the job a [window] that starts well after the oldest file."
)


@dataclass(frozen=True)
class Dated:
    """An assessment, with its rows' times and how they fill the window, if they have times."""

    found: Assessment
    span: Span | None
    coverage: Coverage | None


def assessed(
    spec: Job, logs: Logs, period: Period, plan: int | None, executor: Executor | None
) -> Dated:
    """`plan` is the size that earlier sequential runs were planned for."""
    options, targets = _options(spec, logs, plan), _targets(spec, logs)

    def needs() -> list[Need]:
        dates = [(CLOCK, period.clock(spec, logs))] if spec.window else []
        return [*needs_of_evaluation(logs, targets, options), *dates]

    with naming_all_missing(logs, needs):
        return _dated(spec, options, targets, logs, period, executor)


def _dated(
    spec: Job,
    options: Options,
    targets: Mapping[str, TargetSource],
    logs: Logs,
    period: Period,
    executor: Executor | None,
) -> Dated:
    window = period.window(spec, logs)
    needs_dates = any(gate.newest_within_days is not None for gate in spec.gates)
    if needs_dates and not window:
        raise OptionError(_UNDATED)
    survey, notes = None, []
    if window and (spec.window or period.is_past):
        logs = near_window(logs, window)
        survey, notes = surveyed(logs, window, executor), period.notes(window.cuts)
        # The rules come first, since a log without sound dates covers nothing.
        found = _assessed(targets, options, within(logs, window, survey.files), executor)
    else:
        found = _assessed(targets, options, logs, executor)
        # Without a window, `time` may hold any values, and some files may lack it.
        with nullcontext() if needs_dates else suppress(LogError):
            survey = surveyed(logs, window, executor) if window else None
    if not (window and survey and survey.rows_by_day):
        if needs_dates:
            raise OptionError(_UNDATED)
        return Dated(found, None, None)
    if needs_dates and min(survey.rows_by_day) * DAY > microseconds(period.now):
        raise LogError(f"{logs.label}: {_ALL_IN_THE_FUTURE}")
    is_asked = bool(spec.window and spec.window.select)
    coverage = Coverage.of(survey, window, microseconds(period.now), is_asked)
    notes += [*coverage.notes(), *([] if window.cuts else _running(found))]
    result = replace(found.evaluation, notes=(*found.evaluation.notes, *notes))
    return Dated(replace(found, evaluation=result), survey.span, coverage)


def _options(spec: Job, logs: Logs, plan: int | None) -> Options:
    keywords: dict[str, Any] = {
        name: getattr(spec, name) for name in KEYWORDS if name in Job.model_fields
    }
    keywords |= {name: column_of(keywords[name], name) for name in ("by", "cluster")}
    keywords["metrics"] = {name: own.named(name) for name, own in spec.metrics.items()} or None
    keywords["gamma"] = discount_of(logs, spec.gamma, spec.objective, spec.gamma_per)
    if spec.sequential is True:
        keywords["sequential"] = plan or _FIRST_PLAN
    return Options.of(spec.policy_names, **keywords)


def _targets(spec: Job, logs: Logs) -> dict[str, TargetSource]:
    targets: dict[str, TargetSource] = {**spec.policies}
    for name, entry in spec.targets.items():
        own = column_of(entry, name)
        targets[name] = own if isinstance(own, pl.Expr) else logs.column_named(own, "target")
    for kind in KINDS:
        targets |= {n: target_of(kind, entry).on(logs) for n, entry in getattr(spec, kind).items()}
    return targets


def _assessed(
    targets: Mapping[str, TargetSource], options: Options, logs: Logs, executor: Executor | None
) -> Assessment:
    try:
        return assess(logs, targets, options, executor)
    except LogError as error:
        if LATE_START.problem in str(error):
            raise LogError(f"{error} {_AFTER_DELETION}") from None
        raise


def _running(found: Assessment) -> list[str]:
    if not found.running:
        return []
    return [
        f"{counted(found.running, 'episode')} ({found.running / found.evaluation.episodes:.2%})"
        " may still be running, with only the rewards so far counted. To wait for them, end "
        "the window earlier."
    ]
