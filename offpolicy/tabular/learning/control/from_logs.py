"""Control from a log. The policy only ever takes an action that the log shows in that state."""

import numpy as np
import polars as pl

from offpolicy.logs import Logs
from offpolicy.policy.layout import TRAINED_ON
from offpolicy.tabular.learning.control.greedy import Estimate, policy_table
from offpolicy.tabular.learning.control.monte_carlo import ROUNDS, batch_monte_carlo
from offpolicy.tabular.learning.control.recording import Recording, recorded
from offpolicy.tabular.learning.control.result import Learned, learned_from
from offpolicy.tabular.learning.control.settings import Settings
from offpolicy.tabular.learning.step_sizes import step_size
from offpolicy.tabular.learning.steps import require_unweighted
from offpolicy.tabular.transitions import Tally, without_transitions

_DEFAULT_EPSILON = 0.1
_HOLD_OUT = (
    "On this log the policy would look better than it is. To evaluate it, hold episodes out "
    "before learning: `offpolicy split` (op.split)."
)


def from_logs(logs: Logs, settings: Settings) -> Learned:
    """The greedy policy of a method's action values."""
    method, passes = settings.method, None
    if method == "model":
        estimate, policy, tally, trained_on = _planned(logs, settings.discount)
    else:
        if method != "mc":
            require_unweighted(logs, method, "'mc' or 'model'")
        with (
            recorded(logs, propensities=method.startswith("mc")) as recording,
            np.errstate(over="ignore", invalid="ignore"),
        ):
            estimate, passes = _learned(recording, settings)
        tally, trained_on = recording.tally, recording.trained_on
        _require_values(logs, estimate)
        policy = policy_table(estimate.pairs, estimate.greedy())
    return learned_from(
        with_record(policy, trained_on), estimate, tally, settings, passes, [_HOLD_OUT]
    )


def with_record(policy: pl.DataFrame, trained_on: str) -> pl.DataFrame:
    """The policy with the record of its log, once, in a column that every format keeps."""
    record = pl.Series(TRAINED_ON, [trained_on]).extend_constant(None, policy.height - 1)
    return policy.with_columns(record)


def _learned(recording: Recording, settings: Settings) -> tuple[Estimate, int]:
    tape, tally, gamma = recording.tape, recording.tally, settings.discount
    if settings.method == "mc":
        return batch_monte_carlo(tape, gamma, settings.passes or ROUNDS)
    from offpolicy.tabular.learning.control import replay

    if settings.method == "mc-incremental":
        return replay.single_pass(tape, gamma), 1
    size = step_size(settings.alpha, replay.default_step_size(tally, gamma))
    passes = settings.passes or replay.default_passes(tally)
    epsilon = _DEFAULT_EPSILON if settings.epsilon is None else float(settings.epsilon)
    epsilon *= settings.method == "expected-sarsa"
    return replay.temporal_difference(tape, settings.method, gamma, size, epsilon, passes), passes


def _planned(logs: Logs, gamma: float) -> tuple[Estimate, pl.DataFrame, Tally, str]:
    """Policy iteration on the fitted model. Its own policy breaks ties so that episodes end."""
    from offpolicy.tabular.learning.fitted import fingerprint
    from offpolicy.tabular.models.fitting import FittedModel
    from offpolicy.tabular.planning.solve import solve

    model = FittedModel(logs, gamma=gamma)
    solution = solve(model)
    value = solution.action_values["value"].to_numpy()
    estimate = Estimate(model.pairs, model.pair_state, value, model.pair_visits)
    return estimate, solution.policy, model.tally, fingerprint(logs)


def _require_values(logs: Logs, estimate: Estimate) -> None:
    if np.isnan(estimate.value).all():
        raise without_transitions(logs)
