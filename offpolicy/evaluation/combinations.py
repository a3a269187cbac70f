"""The options that have no meaning together, or on some logs, each with the reason."""

import math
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
    for applies, reason in (*_reasons(logs, targets, options), *_long_reasons(logs, options)):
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


def _long_reasons(logs: Logs, options: Options) -> Iterator[tuple[object, str]]:
    metrics, has_features = options.metrics.values(), logs.has("features")
    asked = "--objective average" if options.is_average else "--assume markov"
    yield (
        options.wants_markov and (logs.bandit or options.slate or options.bandwidth),
        f"{asked} follows episodes from state to state. It takes no --bandit, --slate or "
        "--bandwidth.",
    )
    yield (
        options.wants_markov and not (has_features or logs.has("state")),
        f"{asked} needs the state. Name its columns with --state (state=), or if they are "
        "continuous, with --feature (features=).",
    )
    yield (
        options.is_average and has_features,
        "The average reward needs a discrete state. Bin the features into --state, or ask for "
        "the return with a gamma near 1.",
    )
    is_bounded = options.reward_range != (-math.inf, math.inf)
    is_bounded |= any(metric.reward_range is not None for metric in metrics)
    yield (
        options.is_average
        and (options.gamma != 1 or options.gamma_per or options.horizon or is_bounded),
        "The average reward is per step, and for ever. It takes no gamma, gamma_per, horizon or "
        "reward_range.",
    )
    yield (
        options.is_average
        and (
            {estimator.name for estimator in options.estimators} - {"model"}
            or options.predictions
            or any(x is not None for m in metrics for x in (m.per, m.quantile, m.cvar))
        ),
        "Only `model` can estimate the average reward, and only of a mean. Leave out other "
        "estimators, predictions, and metrics with per, quantile or cvar.",
    )
    yield (
        options.gamma_per is not None and options.slate,
        "With --slate a step is a position in a list, and no time passes. Drop --gamma-per.",
    )
    yield (
        options.gamma_per is not None and options.gamma == 1,
        "gamma_per says what span of time gamma applies to. Give a gamma below 1 with it.",
    )
