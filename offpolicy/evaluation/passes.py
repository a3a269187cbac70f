"""The passes of an evaluation over a log: the same on threads or a cluster, with a cache or not."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from offpolicy.audits import Objection
from offpolicy.audits.cuts import FollowUp, follow_up
from offpolicy.audits.strata import time_sample
from offpolicy.errors import OptionError, PolicyError
from offpolicy.estimators import WIS
from offpolicy.evaluation.fitting import appraised
from offpolicy.evaluation.kept import Held
from offpolicy.evaluation.open_episodes import activity
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.planning import plan_for
from offpolicy.evaluation.results.conclusion import conclude
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.evaluation.summing import first_pass
from offpolicy.evaluation.users import Placeholders
from offpolicy.evaluation.work import Work
from offpolicy.inference import calibration
from offpolicy.logs import Batches, Logs
from offpolicy.logs.columns import ROW
from offpolicy.policy.weighting import TargetSource, is_counted
from offpolicy.sums.common import observed_range, step_counts
from offpolicy.sums.statistic import Case, Statistic, Sums


@dataclass(frozen=True)
class Assessment:
    """An evaluation, and what a job tells about how it came to be.

    Attributes:
        running: How many of the episodes are still running; None without a window.
        batches: How many batches were selected.
        reused: How many of those had their summaries in the cache.
    """

    evaluation: Evaluation
    running: int | None
    batches: int
    reused: int


def assess(
    logs: Logs, targets: Mapping[str, TargetSource], options: Options, executor: Executor | None
) -> Assessment:
    """The evaluation. One by segment comes with that of the whole log."""
    plan = plan_for(logs, targets, options, executor)
    with Batches(logs, plan.columns, executor) as batches:
        found, objections = _assessed(batches, plan)
        if not options.by:
            return found
        overall = _assessed(batches, plan.unsegmented(objections))[0].evaluation
        return replace(found, evaluation=replace(found.evaluation, overall=overall))


def _assessed(batches: Batches, plan: Plan) -> tuple[Assessment, dict[str, list[Objection]]]:
    """Add up what needs no fit, fit, add up the rest, and conclude. Objections are by policy."""
    plan, work, sums, steps, reused = _unfitted(batches, plan)
    objections: dict[str, list[Objection]] = {}
    for case in plan.cases(steps, sums.horizon == 1):
        objections[case.policy] = plan.objections(sums, case)
        _refuse_bad_input(sums, case, objections[case.policy])
    evaluation = conclude(plan, appraised(batches, work, plan, sums, steps), batches.reader.file_of)
    running = sums[activity()].running(batches.tasks.newest) if plan.has_window else None
    return Assessment(evaluation, running, len(batches.tasks), reused), objections


def audit(logs: Logs, targets: Mapping[str, TargetSource]) -> list[Objection]:
    """Every objection that an evaluation of these policies would meet, each once."""
    plan = plan_for(logs, targets, Options(estimators=[WIS]), None)
    with Batches(logs, plan.columns) as batches:
        plan, _, sums, steps, _ = _unfitted(batches, plan)
    cases = plan.cases(steps, sums.horizon == 1)
    found = (objection for case in cases for objection in plan.objections(sums, case))
    return list({objection.message: objection for objection in found}.values())


def _unfitted(batches: Batches, plan: Plan) -> tuple[Plan, Work, Sums, int, int]:
    """The sums that need no fit, the log's rows, and the batches that a cache has spared."""
    plan, work = _surveyed(batches, plan, Work.of(plan))
    steps = sum(task.rows for task in batches.tasks) if plan.has_window else batches.reader.rows
    by_position = any(clock.name == ROW for clock in plan.setting.clocks)
    cases = plan.cases(steps, plan.bandit)
    wanted = plan.first_statistics(cases)
    if plan.has_later_passes and not plan.reads_batches:
        work = replace(work, held=Held.of(batches, steps, work.kept_columns))
    sums, reused = first_pass(batches, work, wanted, by_position)
    # Only now is it known how many rows a window holds, which sets the size of samples.
    steps = int(step_counts(sums).sum()) if plan.has_window else steps
    placeholders = Placeholders.of(sums, cases) if plan.guesses_users else None
    if placeholders and placeholders.share > 1 - calibration.LARGEST_USER:
        plan, work = replace(plan, clusters=[]), replace(work, clusters=[])
    elif placeholders:
        work = replace(work, placeholders=placeholders)
    wanted = plan.first_statistics(plan.cases(steps, plan.bandit))
    if placeholders or not all(each in sums for each in wanted):
        sums, reused = first_pass(batches, work, wanted, by_position)
    return plan, work, sums, steps, reused


def _surveyed(batches: Batches, plan: Plan, work: Work) -> tuple[Plan, Work]:
    """The same, knowing what only some questions need first: the cuts, and the span of time."""
    setting = plan.setting
    clocks = [setting.hints.time.name] if plan.estimated and setting.hints.time else []
    # The order of the rows stands in for time where a counted logger has no time role.
    is_table = is_counted(batches.logs) and not plan.has_fitted_logger
    clocks += [ROW] * (plan.estimated and is_table and not batches.logs.has("time"))
    is_cut = setting.horizon is not None and setting.has_end_flags
    wanted: list[Statistic[Any]] = [*map(time_sample, clocks), *[follow_up()] * is_cut]
    if not wanted:
        return plan, work
    sums, _ = first_pass(batches, work, wanted, by_position=ROW in clocks)
    found = tuple(filter(None, (sums[time_sample(name)].clock(name) for name in clocks)))
    plan = replace(plan, setting=replace(setting, clocks=found))
    return plan, replace(work, follow_up=FollowUp.of(sums) if is_cut else None)


def _refuse_bad_input(sums: Sums, case: Case, objections: list[Objection]) -> None:
    lowest, highest = observed_range(sums, case.metric)
    (low, high), slack = case.metric.bounds, 1e-9 * max(-lowest.min(), highest.max())
    if lowest.min() < low - slack or highest.max() > high + slack:
        raise OptionError(
            f"The log has returns in {case.metric.name!r} from {lowest.min():.6g} to "
            f"{highest.max():.6g}, outside the reward_range of {low:g} to {high:g}. Give the "
            "bounds of a whole episode's return."
        )
    if case.metric.per and (least := observed_range(sums, case.metric.per)[0].min()) < 0:
        raise OptionError(
            f"Metric {case.metric.name!r} is per {case.metric.per.name!r}, which is {least:.6g} "
            "for some episode. Divide by a count or an amount that is never negative."
        )
    for objection in objections:
        if objection.kind == "ambiguous":
            raise PolicyError(objection.message)
