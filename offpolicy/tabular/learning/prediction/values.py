"""`values`: the value of each state, or of each state and action, from a log."""

import math
from collections.abc import Mapping
from numbers import Real

import polars as pl

from offpolicy.errors import LogError, OptionError, require_choice, require_unit_interval
from offpolicy.files.tables import FilePath
from offpolicy.files.writing import require_output, write_table
from offpolicy.logs import Logs, LogSource, as_logs
from offpolicy.logs.missing import Need, naming_all_missing, needs_of_roles
from offpolicy.logs.simulated import GAMMA
from offpolicy.policy.deterministic import Always
from offpolicy.policy.kinds import PolicyKind
from offpolicy.policy.lookup import read_policy
from offpolicy.policy.needs import needs_of_policies
from offpolicy.policy.sources import recognised
from offpolicy.policy.weighting import TargetSource, Weighting
from offpolicy.tabular.experience.steps import require_unweighted
from offpolicy.tabular.learning.prediction.given_values import ValueSource, ValueTable
from offpolicy.tabular.learning.prediction.monte_carlo import monte_carlo
from offpolicy.tabular.learning.prediction.question import (
    TARGET,
    Question,
    dropping,
    is_complete,
    require_complete,
)
from offpolicy.tabular.learning.prediction.result import Values, value_doubts
from offpolicy.tabular.learning.step_sizes import AVERAGING, Alpha, for_traces, step_size
from offpolicy.tabular.learning.wording import bootstrapping
from offpolicy.tabular.options import require_count, require_distinct, require_fitting

_MONTE_CARLO = ("mc", "batch-mc", "mc-incremental")
_ONLINE = ("mc-incremental", "td", "n-step", "td-lambda")
METHODS = (*_MONTE_CARLO, *_ONLINE[1:], "batch-td")
_USERS = {
    **dict.fromkeys(("visit", "weighting", "drop_truncated"), _MONTE_CARLO),
    **dict.fromkeys(("alpha", "initial", "curve", "reference"), _ONLINE),
    **dict.fromkeys(("lambda", "traces", "offline"), ("td-lambda",)),
    "n": ("n-step",),
}
_FIGURES = (
    "value",
    "visits",
    "std_error",
    "lower",
    "upper",
    "ess",
    "log_mean_weight",
    "unsupported",
)
_COVERAGE = "Assumes that the logger could take every action of the policy."
_STATE_ALONE = (
    "Assumes that the logger chose its actions by the state alone. If it knew more, give a "
    "policy and use the method 'mc'."
)
_DEFAULT_N, _DEFAULT_LAMBDA, _MOST_N = 4, 0.8, 1_000_000_000


def values(
    logs: LogSource,
    policy: TargetSource | None = None,
    *,
    method: str | None = None,
    of: str = "state",
    gamma: float | None = None,
    visit: str | None = None,
    weighting: str | None = None,
    drop_truncated: bool = False,
    alpha: Alpha = None,
    n: int | None = None,
    lambda_: float | None = None,
    traces: str | None = None,
    offline: bool = False,
    initial: ValueSource | float | None = None,
    curve: int | bool = False,
    reference: ValueSource | None = None,
    out: FilePath | None = None,
) -> Values:
    """Estimate the value of each state, or of each state and action, from a log.

    Args:
        logs: The result of `scan_logs`, or anything that it takes.
        policy: The policy whose values are wanted, as a table, from `policies`, or as an
            expression for its probability of the logged action. By default the logged policy.
        method: mc, batch-mc, batch-td, or one of the online methods mc-incremental, td, n-step
            and td-lambda. `td` with `n` is n-step, with `lambda_` td-lambda, and `mc` with
            `alpha`, `initial` or `curve` is mc-incremental. By default mc; but a log with
            features and no state gets batch-td on a fitted Q, which can `predict` for any rows.
        of: 'state' or 'action'.
        gamma: The discount for each step; by default 1, or the one that `simulate` recorded.
        visit: 'first' or 'every'. By default first, but every for batch-mc.
        weighting: The importance sampling of Monte Carlo: 'weighted' (default) or 'ordinary'.
        drop_truncated: Let Monte Carlo leave out incomplete returns, however many there are.
        alpha: A constant step size, or '1/n'. By default 1/N for Monte Carlo, and for TD one
            that falls more slowly.
        n: The steps before n-step TD bootstraps; 4 by default.
        lambda_: The decay of the traces of TD(λ); 0.8 by default.
        traces: 'accumulating' (default) or 'replacing'.
        offline: Let TD(λ) apply an episode's updates only at its end.
        initial: An earlier result or table to carry on from, or a first guess for every value.
        curve: Record a learning curve: True, or the number of episodes between its points.
        reference: True values, such as those of `solve`, to give the curve an `rmse`.
        out: A file to write the table to.
    """
    logs, actions = as_logs(logs), of == "action"
    gamma, is_default = logs.discount(gamma), method is None
    method = _chosen(method, logs)
    require_choice("of", of, ("state", "action"))
    require_unit_interval("gamma", gamma)
    given = {"visit": visit, "weighting": weighting, "drop_truncated": drop_truncated}
    online = {"alpha": alpha, "initial": initial, "curve": curve, "reference": reference}
    shaping = {"n": n, "lambda": lambda_, "traces": traces, "offline": offline}
    method = _implied(method, online, shaping)
    require_fitting(method, given | online | shaping, _USERS)
    visit = visit or ("every" if method == "batch-mc" else "first")
    require_choice("visit", visit, ("first", "every"))
    require_choice("weighting", weighting or "weighted", ("weighted", "ordinary"))
    _require_columns(logs, policy, method, actions)
    if method == "batch-td" and _has_features(logs):
        return _on_features(logs, policy, actions, float(gamma), out)
    keys = logs.labels("state") + (logs.labels("action") if actions else [])
    require_distinct([*keys, *_FIGURES], LogError)
    # `initial` may be replaced: that is how a table is kept up to date.
    require_output(out, [logs, policy, reference])
    known, policy = None, None if policy is None else recognised(policy)
    if isinstance(policy, Always):
        policy = policy.table(logs)
    if method == "batch-td" and policy is not None and not isinstance(policy, pl.Expr | PolicyKind):
        known = read_policy(logs, policy)
    question = Question(
        gamma=float(gamma),
        actions=actions,
        weighting=Weighting.of(logs, {} if policy is None or known else {TARGET: policy}),
        every_visit=visit == "every",
        ordinary=weighting == "ordinary" and policy is not None,
    )
    points = earlier = None
    if method == "batch-td":
        from offpolicy.tabular.learning.prediction.batch_td import batch_td

        table, tally = batch_td(logs, question, known)
    elif method in _ONLINE:
        from offpolicy.tabular.learning.online_updates import UpdateRule
        from offpolicy.tabular.learning.prediction.online import Online

        n, lambda_ = _reach(method, n, lambda_)
        require_choice("traces", traces or "accumulating", ("accumulating", "replacing"))
        require_unweighted(logs, method, "'mc' or 'batch-td'")
        if not isinstance(curve, bool):
            require_count("curve", curve)
        size = step_size(
            alpha, AVERAGING if method in _MONTE_CARLO else for_traces(gamma * lambda_)
        )
        flags = question.every_visit, question.ordinary
        rule = UpdateRule(
            question.gamma, size, *flags, n, lambda_, traces == "replacing", bool(offline)
        )
        truth = None if reference is None else ValueTable(reference, keys, actions, "reference")
        first = _initial(initial, keys, actions)
        earlier = first if isinstance(first, ValueTable) else None
        learner = Online(method, question, rule, first, curve or truth is not None, truth)
        table, tally, points = learner.run(logs)
    else:
        table, tally = monte_carlo(logs, question)
        # The simulation of a discounted model cuts its endless episodes, and its state is Markov.
        is_free = is_default and GAMMA in logs.names and not any(given.values())
        if is_free and not is_complete(tally, False):
            return values(logs, policy, method="batch-td", of=of, gamma=gamma, out=out)
    require_complete(logs, tally, drop_truncated)
    ends_unvalued = (
        tally.truncated > 0 and method not in _MONTE_CARLO and table["value"].has_nulls()
    )
    has_blind_cuts = gamma > 0 and (tally.unexplored > 0 or ends_unvalued)
    if method != "batch-td" and (question.off_policy or has_blind_cuts):
        from offpolicy.tabular.learning.prediction.support import supported

        table = supported(table, logs, question, has_blind_cuts=has_blind_cuts, earlier=earlier)
    if out is not None:
        write_table(table, out)
    sizes = tally.episodes, tally.steps, tally.truncated, tally.cut_off
    notes = dropping(tally) if method in _MONTE_CARLO else bootstrapping(tally, question.gamma)
    notes += value_doubts(table, of) + [_COVERAGE] * question.off_policy
    pools_by_action = actions or (method == "batch-td" and policy is not None)
    is_adjusted = question.off_policy and method in ("mc", "batch-mc")
    notes += [_STATE_ALONE] * (pools_by_action and not is_adjusted)
    return Values(
        table, points, method, of, question.gamma, policy is not None, *sizes, tuple(notes)
    )


def _require_columns(logs: Logs, policy: TargetSource | None, method: str, actions: bool) -> None:
    is_counted = method == "batch-td" and not _has_features(logs)
    if is_counted and policy is not None and logs.has("available"):
        raise OptionError(
            "The method 'batch-td' cannot follow --available, which differs by row. Use 'mc' or "
            "'td', or put what limits the actions into the state."
        )
    roles = ["reward", *["state"] * (not _has_features(logs)), *["action"] * actions]

    def needs() -> list[Need]:
        return needs_of_roles(logs, *roles) + [
            (role, source)
            for role, source in needs_of_policies(logs, [policy])
            if role != "propensity" or method != "batch-td"
        ]

    with naming_all_missing(logs, needs):
        logs.structure()
        for role, source in needs():
            logs.assign(role, [source])


def _has_features(logs: Logs) -> bool:
    """A log that has a state too gets the values of its states."""
    return logs.has("features") and not logs.has("state")


def _chosen(method: str | None, logs: Logs) -> str:
    if method is None:
        return "batch-td" if _has_features(logs) else "mc"
    require_choice("method", method, METHODS)
    if method != "batch-td" and _has_features(logs):
        raise OptionError(
            f"The method {method!r} needs a discrete state. On features, leave the method out."
        )
    return method


def _on_features(
    logs: Logs, policy: TargetSource | None, actions: bool, gamma: float, out: FilePath | None
) -> Values:
    from offpolicy.tabular.learning.prediction.on_features import feature_values

    require_output(out, [logs, policy])
    weighting = Weighting.of(logs, {} if policy is None else {TARGET: policy})
    found = feature_values(logs, Question(gamma, actions, weighting, True, False))
    if out is not None:
        write_table(found.values, out)
    return found


def _implied(method: str, online: Mapping[str, object], shaping: Mapping[str, object]) -> str:
    if method == "td" and shaping["lambda"] is not None:
        return "td-lambda"
    if method == "td" and shaping["n"] is not None:
        return "n-step"
    is_online = any(value is not None and value is not False for value in online.values())
    return "mc-incremental" if method == "mc" and is_online else method


def _reach(method: str, n: int | None, lambda_: float | None) -> tuple[int, float]:
    n = (_DEFAULT_N if method == "n-step" else 1) if n is None else n
    lambda_ = _DEFAULT_LAMBDA * (method == "td-lambda") if lambda_ is None else lambda_
    require_count("n", n, _MOST_N)
    require_unit_interval("lambda", lambda_)
    return int(n), float(lambda_)


def _initial(
    initial: ValueSource | float | None, keys: list[str], actions: bool
) -> ValueTable | float:
    if initial is None:
        return 0.0
    if not isinstance(initial, Real | float):
        return ValueTable(initial, keys, actions, "initial")
    if not math.isfinite(initial):
        raise OptionError(f"initial must be a finite number or a table, not {initial}.")
    return float(initial)
