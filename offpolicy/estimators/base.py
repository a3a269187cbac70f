"""What an estimator is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from offpolicy.inference.estimate import Estimate
from offpolicy.inference.trust import TrustKind
from offpolicy.sums.statistic import Case, Statistic, Sums

NO_WEIGHT = "No logged episode follows the policy to its end, so there is no weight to divide by."
OVERFLOW = "The weights are too large for this estimate to be a number."


@dataclass(frozen=True)
class Estimator:
    """A formula for a policy's value, and the sums that it needs.

    Attributes:
        statistics: What it adds up over the log. Sums that several estimators ask for, or several
            policies or metrics, are computed once.
        estimate: From those sums to the value and its error; None if it has none on this log.
        trust: The weights that it rests on, which set its interval and verdict.
        undefined: The reason to give where it has no value.
        needs_model: Whether it needs predictions of Q̂ and V̂. Its sums then wait for the fit.
        by_default: The logs on which it is shown if no estimator is named.
    """

    name: str
    statistics: Callable[[Case], list[Statistic[Any]]]
    estimate: Callable[[Sums, Case], Estimate | None]
    trust: TrustKind
    undefined: str = NO_WEIGHT
    needs_model: bool = False
    by_default: Literal["all", "multi-step", "none"] = "all"
