"""Which learner gives each policy its Q̂."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor

from offpolicy.errors import OptionError, listed
from offpolicy.evaluation.options import Options
from offpolicy.features.encoding import ActionCodes
from offpolicy.features.rewards import trees_and_ridge
from offpolicy.features.sample import feature_columns
from offpolicy.learners.base import Learner
from offpolicy.learners.given import GivenPredictions
from offpolicy.learners.linear_q import MOST_ACTIONS
from offpolicy.learners.on_episodes import Coding, OnEpisodes
from offpolicy.learners.on_features import OnFeatures, Reading
from offpolicy.learners.slots import MeanReturn
from offpolicy.learners.state_means import StateMeans
from offpolicy.learners.tabular import MOST_PAIRS, MOST_STATES, TabularQ
from offpolicy.logs import Column, Logs
from offpolicy.policy.actions import Actions
from offpolicy.policy.by_row import ByRow
from offpolicy.policy.distribution import is_full
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.weighting import Weighting


def asked_of_models(options: Options) -> list[str]:
    """The names of the estimators that were asked for and need a model."""
    return [estimator.name for estimator in options.estimators if estimator.needs_model]


def wants_q(options: Options) -> bool:
    return (bool(asked_of_models(options)) or not options.estimators) and not options.is_average


def action_coding(
    logs: Logs, options: Options, weighting: Weighting, executor: Executor | None
) -> Coding:
    """The actions that a model of several steps on features tells apart, if one is fitted."""
    full = [target for target in weighting.targets.values() if is_full(target)]
    is_fitted = logs.has("features") and not (logs.bandit or options.slate)
    if not (full and is_fitted and (wants_q(options) or options.wants_markov)):
        return Coding(None)
    known = [target.logged for target in full if isinstance(target, ByRow)]
    actions = known[0] if known else Actions.of(logs, executor)
    return Coding(ActionCodes(actions.keys) if len(actions) <= MOST_ACTIONS else None)


def learners_for(
    logs: Logs,
    options: Options,
    weighting: Weighting,
    state: Sequence[Column],
    clusters: Sequence[Column],
    coding: Coding,
) -> dict[str, Learner]:
    """The user's predictions come first, then a model on features, then one on the `state`."""
    if options.regressor and not logs.has("features"):
        raise OptionError(
            "reward_model is fitted to features. Name them with features= in op.scan_logs."
        )
    if not (wants_q(options) and weighting.targets):
        return {}
    asked, given, learners = asked_of_models(options), _given(logs, options), dict[str, Learner]()
    if logs.has("features"):
        action = [] if logs.density else logs.present("action")
        reading = Reading(tuple(column.name for column in clusters), bool(action), options.slate)
        learner = OnFeatures(
            feature_columns(logs), action, reading, options.regressor or trees_and_ridge
        )
        has_steps = not (logs.bandit or options.slate)
        chosen = OnEpisodes(learner, coding, logs.has("sample_weight")) if has_steps else learner
        return dict.fromkeys(weighting.targets, chosen) | given
    if options.slate == "additive":
        learners = dict.fromkeys(weighting.targets, MeanReturn())
    elif not options.by_slot:
        if state and not options.estimators:
            learners = dict.fromkeys(weighting.targets, StateMeans(state))
        learners |= _tabular(logs, weighting, bool(asked), skip=options.predictions)
    if asked and not (learners or given or options.assume) and weighting.tables.keys() <= {LOGGED}:
        raise OptionError(
            f"{listed(sorted(asked))} need features or a policy table to fit Q, or your own "
            "predictions in --q-hat and --v-hat (q_hat=, v_hat=)."
        )
    return learners | given


def _given(logs: Logs, options: Options) -> dict[str, Learner]:
    q_hat, v_hat = (
        logs.assign(role, [pair[side] for pair in options.predictions.values()])
        for side, role in enumerate(("q_hat", "v_hat"))
    )
    return dict(zip(options.predictions, map(GivenPredictions, q_hat, v_hat), strict=True))


def _tabular(
    logs: Logs, weighting: Weighting, is_asked_for: bool, skip: Iterable[str]
) -> dict[str, Learner]:
    state = tuple(logs.labels("state")) if weighting.tables and logs.has("state") else ()
    learners = {
        index: TabularQ(weighting, place, is_asked_for)
        for place, index in enumerate(weighting.indexes)
        # Without the log's whole state a model is poor, and is fitted only when asked for.
        if (is_asked_for or (state and index.state == state))
        and len(index.states) <= MOST_STATES
        and len(index) <= MOST_PAIRS
    }
    tables = {name: table for name, table in weighting.tables.items() if name not in skip}
    served = {name: learners[t.index] for name, t in tables.items() if t.index in learners}
    return {} if served.keys() == {LOGGED} else dict(served)
