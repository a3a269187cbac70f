"""The options that have no meaning together, or on some logs, each with the reason."""

from collections.abc import Iterator, Mapping

from offpolicy.errors import OptionError, require_choice
from offpolicy.evaluation.options import Options
from offpolicy.logs import Logs
from offpolicy.policy.deterministic import Chosen
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.weighting import TargetSource

_BY_SLOT = ("pdis", "wpdis", "dr", "wdr")


def refuse_meaningless(logs: Logs, targets: Mapping[str, TargetSource], options: Options) -> None:
    require_choice("baseline", options.baseline, [LOGGED, *targets])
    for applies, reason in _reasons(logs, targets, options):
        if applies:
            raise OptionError(reason)


def _reasons(
    logs: Logs, targets: Mapping[str, TargetSource], options: Options
) -> Iterator[tuple[object, str]]:
    metrics, named = options.metrics.values(), {estimator.name for estimator in options.estimators}
    chosen = [target for target in targets.values() if isinstance(target, Chosen)]
    of_distribution = any(m.quantile is not None or m.cvar is not None for m in metrics)
    yield (
        options.predictions
        and (len(metrics) > 1 or of_distribution or any(m.per is not None for m in metrics)),
        "q_hat and v_hat predict the mean of one outcome. Evaluate that metric alone, or name "
        "features, from which each metric gets its own model.",
    )
    yield (
        options.slate and logs.bandit,
        "With --slate an episode is one ranked list. Drop --bandit, and name the list's id with "
        "--episode and the position with --step.",
    )
    yield (
        options.by_slot and of_distribution,
        f"slate={options.slate!r} gives a page's mean reward, and not its distribution. "
        "Use slate='cascade' for a quantile or a CVaR.",
    )
    yield (
        options.by_slot and isinstance(logs.behavior, Mapping),
        f"Several loggers are pooled over whole lists, and slate={options.slate!r} weighs single "
        "slots. Give each row's own propensity.",
    )
    yield (
        options.slate == "independent" and not named <= set(_BY_SLOT),
        f"slate='independent' weighs each slot alone, which only {', '.join(_BY_SLOT)} can do.",
    )
    yield (
        options.slate == "additive"
        and (
            named
            or options.predictions
            or options.gamma != 1
            or options.horizon
            or any(m.per is not None for m in metrics)
        ),
        "slate='additive' has one reward for the whole page, and its own estimators. It takes no "
        "estimators, predictions, gamma, horizon or ratio metric.",
    )
    yield (
        options.bandwidth is not None and not (logs.density and chosen),
        "--bandwidth smooths a --chosen policy (op.policies.chosen) on continuous actions. Give "
        "one, and say with --density that the propensities are densities.",
    )
    yield (
        logs.density and chosen and options.bandwidth is None,
        "With --density the actions are continuous, and none equals a chosen one. Let near ones "
        "count, with "
        "--bandwidth auto (bandwidth=), or give the target's density with --target.",
    )
    yield (
        options.bandwidth is not None and any(target.epsilon for target in chosen),
        "epsilon chooses among separate actions, and with --density they are continuous. Drop it.",
    )
    yield (
        options.bandwidth is not None
        and (of_distribution or any(m.per is not None for m in metrics)),
        "With --bandwidth, smoothing is allowed for only in a mean. Drop per, quantile and cvar.",
    )
