"""`learn --method safe`: improve on the logger where counts support it, and prove it.

The logger's table, SPIBB's plan, and how far to move from the one toward the other all come from
one part of the log, so that the held-out part is spent on one test of one candidate.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.commands.evaluate import evaluate
from offpolicy.commands.held_out import CANDIDATE, Clusters, judged, split_by_user
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.logs import Logs
from offpolicy.tabular.learning.control.from_logs import with_record
from offpolicy.tabular.learning.control.logger import Logger
from offpolicy.tabular.learning.control.policy_evidence import LogModel
from offpolicy.tabular.learning.control.result import Learned, learned_from
from offpolicy.tabular.learning.control.settings import Settings
from offpolicy.tabular.learning.control.spibb import bootstrapped
from offpolicy.tabular.learning.control.training_log import training_log
from offpolicy.tabular.planning.undiscounted import EndlessError

_STRIDES = (1.0, 0.5, 0.25, 0.1)
# A bolder policy gains more, and is preferred while its lower bound is this share of its lift.
_CLEAR_MARGIN = 0.7


def safe(
    logs: Logs,
    settings: Settings,
    holdout: float,
    confidence: float,
    seed: int,
    cluster: Clusters,
) -> Learned:
    """The candidate, if its lower bound on the held-out episodes is above the logger."""
    Options(confidence=confidence)  # refuses a bad level before the work, and if no test is made
    train, test = split_by_user(logs, holdout, seed, cluster)
    judge = partial(evaluate, gamma=settings.discount, confidence=confidence, cluster=cluster)
    with training_log(train, propensities=True) as training:
        logger, tally = training.logger, training.tally
        model = LogModel.of(training.buffer, logger, settings.discount)
        try:
            bold, estimate = bootstrapped(model, settings.min_visits)
        except EndlessError as error:
            raise training.unbounded(error) from None
    if np.array_equal(bold, logger.probability):
        note = (
            f"No improvement was shown: among the actions with {settings.min_visits:,} visits or "
            "more, in states where the logger's other actions are known, none is better than the "
            "logger's. No policy is returned or written."
        )
        return replace(learned_from(None, estimate, tally, settings, None, [note]), seed=seed)
    candidate = _candidate(logger, bold, partial(judge, train))
    held_out = judge(test, _as_learned(candidate))
    is_better, notes = judged(held_out, "episode")
    policy = with_record(candidate, training.trained_on) if is_better else None
    learned = learned_from(policy, estimate, tally, settings, None, notes)
    return replace(learned, comparisons=held_out.lifts, seed=seed)


def _candidate(
    logger: Logger, bold: Floats, judge: Callable[[dict[str, pl.DataFrame]], Evaluation]
) -> pl.DataFrame:
    """A mixture of the logger and `bold`, with as much of `bold` as still shows a clear lift.

    If none is clear, the one whose lower bound is the largest share of its lift; among equals, the
    nearest to the logger.
    """
    tried: list[tuple[float, pl.DataFrame]] = []
    for stride in _STRIDES:
        table = logger.table(logger.probability + stride * (bold - logger.probability))
        lift, lower = judge(_as_learned(table)).lifts.select("difference", "lower").row(0)
        margin = lower / lift if lower is not None and lift > 0 else -np.inf
        if margin >= _CLEAR_MARGIN:
            return table
        tried.append((margin, table))
    return max(reversed(tried), key=lambda trial: trial[0])[1]


def _as_learned(table: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The table, marked so that it follows the logger in the states that it lacks."""
    return {CANDIDATE: with_record(table, "a part of this log")}
