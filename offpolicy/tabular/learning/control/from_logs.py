"""Control from a log. Each method's choices must pass the rule of `cautious_improvement`."""

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.errors import counted
from offpolicy.logs import Logs
from offpolicy.policy.columns import TRAINED_ON
from offpolicy.tabular.experience.steps import require_unweighted
from offpolicy.tabular.learning.control import replay
from offpolicy.tabular.learning.control.action_values import ActionValues
from offpolicy.tabular.learning.control.cautious_improvement import planned
from offpolicy.tabular.learning.control.logger import Logger
from offpolicy.tabular.learning.control.monte_carlo import ROUNDS, batch_monte_carlo
from offpolicy.tabular.learning.control.policy_evidence import LogModel
from offpolicy.tabular.learning.control.result import Learned, learned_from
from offpolicy.tabular.learning.control.settings import Settings
from offpolicy.tabular.learning.control.training_log import TrainingLog, training_log
from offpolicy.tabular.learning.step_sizes import step_size
from offpolicy.tabular.planning.undiscounted import EndlessError

_DEFAULT_EPSILON = 0.1
_HOLD_OUT = (
    "On this log the policy would look better than it is. To evaluate it, hold episodes out "
    "before learning: `offpolicy split` (op.split)."
)


def from_logs(logs: Logs, settings: Settings) -> Learned:
    """The method's best action where its advantage is beyond its error, and else the logger."""
    method = settings.method
    if method not in ("mc", "model"):
        require_unweighted(logs, method, "'mc' or 'model'")
    with (
        training_log(logs, propensities=method.startswith("mc")) as training,
        np.errstate(over="ignore", invalid="ignore"),
    ):
        logger = training.logger
        model = LogModel.of(training.buffer, logger, settings.discount)
        try:
            chosen, estimate, passes = _learned(training, model, settings)
        except EndlessError as error:
            if method == "model":
                raise training.unbounded(error) from None
            # Without finite values, advantages are judged over the length of an episode.
            model = LogModel.of(training.buffer, logger, 1 - 1 / (model.longest + 1))
            chosen, estimate, passes = _learned(training, model, settings)
    policy = with_record(logger.table(logger.unless(chosen)), training.trained_on)
    notes = [*_following(logger, chosen), _HOLD_OUT]
    return learned_from(policy, estimate, training.tally, settings, passes, notes)


def with_record(policy: pl.DataFrame, trained_on: str) -> pl.DataFrame:
    """The policy with the record of its log, once, in a column that every format keeps."""
    record = pl.Series(TRAINED_ON, [trained_on]).extend_constant(None, policy.height - 1)
    return policy.with_columns(record)


def _learned(
    training: TrainingLog, model: LogModel, settings: Settings
) -> tuple[Floats, ActionValues, int | None]:
    """The chosen pairs, the method's action values, and its passes over the log."""
    buffer = training.buffer
    if settings.method == "mc":
        return batch_monte_carlo(model, settings.discount, settings.passes or ROUNDS)
    if settings.method == "model":
        chosen, evidence = planned(model)
        return (
            chosen,
            ActionValues(buffer.pairs, buffer.pair_state, evidence.value, buffer.visits),
            None,
        )
    estimate, passes = _replayed(training, settings)
    return planned(model, estimate.greedy() > 0)[0], estimate, passes


def _replayed(training: TrainingLog, settings: Settings) -> tuple[ActionValues, int]:
    buffer, tally, gamma = training.buffer, training.tally, settings.discount
    if settings.method == "mc-incremental":
        return replay.single_pass(buffer, gamma), 1
    size = step_size(settings.alpha, replay.default_step_size(tally, gamma))
    passes = settings.passes or replay.default_passes(tally)
    epsilon = _DEFAULT_EPSILON if settings.epsilon is None else float(settings.epsilon)
    epsilon *= settings.method == "expected-sarsa"
    return replay.temporal_difference(buffer, settings.method, gamma, size, epsilon, passes), passes


def _following(logger: Logger, chosen: Floats) -> list[str]:
    following = len(logger.visits) - int(chosen.sum())
    unlisted = int((~logger.listed(logger.unless(chosen))).sum())
    notes = [
        f"It follows the logger in {counted(following, 'state')}, where no action is better by "
        "more than its error."
    ] * (following > 0)
    return notes + [
        f"The table has no rows for {unlisted:,} of them, as the log does not give all of the "
        "logger's probabilities there."
    ] * (unlisted > 0)
