"""`learn`: a better policy, from a log or with a simulator."""

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import polars as pl

from offpolicy.errors import LogError, OptionError, listed
from offpolicy.files.tables import FilePath
from offpolicy.files.writing import require_output, require_writable, write_table
from offpolicy.logs import Batches, Logs, LogSource, as_logs
from offpolicy.logs.missing import Need, naming_all_missing, needs_of_roles
from offpolicy.logs.scan import Sources, as_list
from offpolicy.policy.learned import FeaturePolicy
from offpolicy.tabular.learning.control.result import Learned
from offpolicy.tabular.learning.control.settings import FIGURES, Settings
from offpolicy.tabular.learning.step_sizes import Alpha
from offpolicy.tabular.learning.wording import FEW
from offpolicy.tabular.options import require_distinct, require_fitting, without_names

if TYPE_CHECKING:
    from offpolicy.tabular.sampling.simulators import Actions

_TD = ("q-learning", "sarsa", "expected-sarsa")
ON_LOGS = ("mc", "mc-incremental", *_TD, "model", "safe")
ON_SIMULATORS = ("mc-es", "mc-soft", "mc-off-policy", *_TD)
_ON_FEATURES = ("model", "safe")
_Test: TypeAlias = tuple[float, float, int]
"""The share that `safe` holds out, the level of its interval, and the seed of its split."""
_LOG_USERS = {
    "alpha": _TD,
    "epsilon": ("expected-sarsa",),
    "passes": ("mc", *_TD),
    **dict.fromkeys(("holdout", "confidence", "cluster", "seed"), ("safe",)),
}
_SIMULATOR_USERS = {
    "alpha": ("mc-es", "mc-soft", *_TD),
    **dict.fromkeys(("epsilon", "final_epsilon"), ON_SIMULATORS[1:]),
}


def learn(
    logs: LogSource | None = None,
    *,
    model: Any = None,
    method: str | None = None,
    gamma: float | None = None,
    alpha: Alpha = None,
    epsilon: float | None = None,
    min_visits: int = FEW,
    passes: int | None = None,
    holdout: float | None = None,
    confidence: float | None = None,
    cluster: Sources | Literal[False] | None = None,
    seed: int | None = None,
    episodes: int | None = None,
    final_epsilon: float | None = None,
    start: Any = None,
    max_steps: int | None = None,
    actions: "Actions | None" = None,
    state: str | Sequence[str] | None = None,
    out: FilePath | None = None,
) -> Learned:
    """Learn a policy from a log, or by playing in a simulator.

    From a log, the policy differs from the logging policy only where an action is significantly
    better. Evaluate it on other episodes; `split` holds some out.

    Args:
        logs: The result of `scan_logs`, or anything that it takes.
        model: In place of logs, anything that `simulate` takes: a model, a Gymnasium-style
            environment, or a function `sample(state, action)`.
        method: From logs: mc (default), mc-incremental, q-learning, sarsa, expected-sarsa, model
            or safe. With features: model (default) or safe. With a simulator: q-learning
            (default), sarsa, expected-sarsa, mc-es, mc-soft or mc-off-policy.
        gamma: The discount for each step; by default that of the model or simulated log, or 1.
        alpha: A constant step size, or '1/n'. By default one that falls as visits grow.
        epsilon: How often the agent, or the target of Expected SARSA, acts at random.
        min_visits: An action with fewer visits is reported as having little data, and 'safe' does
            not change its probability.
        passes: How many passes to make over the log; for 'mc', at most.
        holdout: The share of episodes that 'safe' tests on; 0.5 by default.
        confidence: The level of the interval in that test; 0.95 by default.
        cluster: For 'safe' and with features, columns that group dependent episodes. By
            default a column with a name like `user_id`; False takes all as independent.
        seed: The seed of the simulator, or of the split that 'safe' makes.
        episodes: How many episodes to play in the simulator.
        final_epsilon: Change ε linearly, to reach this value in the last episode.
        start: Where the simulator's episodes begin, as for `simulate`.
        max_steps: Cut the simulator's episodes off here; at 1,000 by default.
        actions: The actions of a function: a list, or a function of the state.
        state: Column names for the parts of an environment's or a function's state.
        out: A file to write the policy to.
    """
    if (logs is None) == (model is None):
        raise OptionError("Give either logs or a simulator, with --model (model=).")
    logs = None if logs is None else as_logs(logs)
    gamma = gamma if logs is None else logs.discount(gamma)
    has_features = logs is not None and logs.has("features")
    method = _chosen(method or ("model" if has_features else None), on_logs=model is None)
    settings = Settings(method, gamma, alpha, epsilon, final_epsilon, passes, min_visits)
    testing = {"holdout": holdout, "confidence": confidence, "cluster": cluster}
    playing: dict[str, Any] = {"episodes": episodes, "start": start, "max_steps": max_steps}
    playing |= {"actions": actions, "state": state}
    if logs is None:
        from offpolicy.tabular.learning.control.from_simulator import from_simulator

        _refuse(testing | {"passes": passes}, "logs")
        rates = {"alpha": alpha, "epsilon": epsilon, "final_epsilon": final_epsilon}
        require_fitting(method, rates, _SIMULATOR_USERS)
        if episodes is None:
            raise OptionError("Say how many episodes to play, with --episodes (episodes=).")
        require_output(out, without_names(model, start))
        learned = from_simulator(model, settings, seed=seed, **playing)
    else:
        _refuse(playing | {"final_epsilon": final_epsilon}, "a simulator")
        given = {"alpha": alpha, "epsilon": epsilon, "passes": passes, "seed": seed}
        require_fitting(
            method,
            given | testing,
            _LOG_USERS | ({"cluster": _ON_FEATURES} if has_features else {}),
        )
        if logs.density:
            raise OptionError("With --density the actions are continuous, which no table can list.")
        test = (
            0.5 if holdout is None else holdout,
            0.95 if confidence is None else confidence,
            seed or 0,
        )
        with naming_all_missing(logs, lambda: _needs(logs, method, cluster)):
            logs.structure()
            learner = _on_features if has_features else _on_states
            learned = learner(logs, settings, test, cluster, out)
    if out is not None and isinstance(learned.policy, FeaturePolicy):
        learned.policy.save(out)
    elif out is not None and isinstance(learned.policy, pl.DataFrame):
        write_table(learned.policy, out)
    return learned


def _needs(logs: Logs, method: str, cluster: Sources | Literal[False] | None) -> list[Need]:
    roles = ["action", "reward"]
    if not logs.has("features"):
        is_weighted = method in ("mc", "mc-incremental", "safe")
        has_other = logs.behavior is not None or logs.has("log_propensity")
        roles += ["state", *["propensity"] * (is_weighted and not has_other)]
    return [*needs_of_roles(logs, *roles), *(("cluster", source) for source in as_list(cluster))]


def _on_states(
    logs: Logs,
    settings: Settings,
    test: _Test,
    cluster: Sources | Literal[False] | None,
    out: FilePath | None,
) -> Learned:
    from offpolicy.commands.safe import safe
    from offpolicy.tabular.learning.control.from_logs import from_logs

    if logs.has("available"):
        raise OptionError(
            "A table of states cannot follow --available, which differs by row. Name the state's "
            "columns with --feature (features=), or put what limits the actions into the state."
        )
    require_distinct([*logs.labels("state"), *logs.labels("action"), *FIGURES], LogError)
    require_output(out, [logs])
    return (
        safe(logs, settings, *test, cluster)
        if settings.method == "safe"
        else from_logs(logs, settings)
    )


def _on_features(
    logs: Logs,
    settings: Settings,
    test: _Test,
    cluster: Sources | Literal[False] | None,
    out: FilePath | None,
) -> Learned:
    from offpolicy.commands.learn_on_episodes import on_episodes, safe_on_episodes, sampled
    from offpolicy.commands.learn_on_features import on_features, safe_on_features

    if settings.method not in _ON_FEATURES:
        raise OptionError(
            f"The method {settings.method!r} learns a table of states. With features, choose from "
            f"{listed(_ON_FEATURES)}."
        )
    if out is not None:
        require_writable(out, [logs])
    if not logs.bandit and _has_steps(logs):
        if settings.method == "safe":
            return safe_on_episodes(logs, settings.discount, *test, cluster)
        return on_episodes(logs, sampled(logs), settings.discount)
    return (
        safe_on_features(logs, *test, cluster)
        if settings.method == "safe"
        else on_features(logs, cluster)
    )


def _has_steps(logs: Logs) -> bool:
    with Batches(logs, []) as batches:
        return not all(list(batches.map(attrgetter("is_one_step"), "Reading episodes")))


def _chosen(method: str | None, on_logs: bool) -> str:
    choices, others = (ON_LOGS, ON_SIMULATORS) if on_logs else (ON_SIMULATORS, ON_LOGS)
    if method is None:
        return "mc" if on_logs else "q-learning"
    if method in choices:
        return method
    needs = "a simulator, given with --model (model=)" if on_logs else "logs"
    fault = (
        f"The method {method!r} needs {needs}" if method in others else f"Unknown method {method!r}"
    )
    raise OptionError(f"{fault}. Choose from {listed(choices)}.")


def _refuse(options: dict[str, Any], needed: str) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise OptionError(
            f"Only learning from {needed} has a use for {listed(given)}. Leave it out."
        )
