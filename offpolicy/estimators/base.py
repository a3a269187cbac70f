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
class Forms:
    """The logger's mean and three estimates of a policy's value, with all their covariances.

    Attributes:
        robust: The doubly robust estimate.
        by_state: The same with V̂ for Q̂, whose noise from the logged actions is the logger's too.
        sampled: The importance sampling estimate, with no model.
    """

    logged: Estimate
    robust: Estimate
    by_state: Estimate
    sampled: Estimate

    def for_lift(self) -> Estimate:
        """The mixture whose gap to the logger varies least: `by_state` for a small change."""
        return self.by_state.blended(self.robust, self.logged).blended(self.sampled, self.logged)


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
        beside_logger: For a model's estimator, the forms that give a lift over a logger that
            has no model.
        later: The statistics that depend on the sums so far. Passes go on until it has them all.
    """

    name: str
    statistics: Callable[[Case], list[Statistic[Any]]]
    estimate: Callable[[Sums, Case], Estimate | None]
    trust: TrustKind
    undefined: str = NO_WEIGHT
    needs_model: bool = False
    by_default: Literal["all", "multi-step", "none"] = "all"
    beside_logger: Callable[[Sums, Case], Forms] | None = None
    later: Callable[[Sums, Case], list[Statistic[Any]]] = lambda sums, case: []
