"""Which estimate leads for each policy, and the verdict on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offpolicy.arrays import Flags, Floats, divide
from offpolicy.estimators.interval import Interval, normal_width
from offpolicy.estimators.verdict import Evidence, Verdict, judge
from offpolicy.evaluation.estimates import MEAN, PolicyEstimates, Totals
from offpolicy.evaluation.options import ESTIMATORS, LOGGED, Options


@dataclass(frozen=True)
class Judged:
    """A policy with its headline.

    Attributes:
        shown: The estimators that it is reported by.
        sampling: The estimator by which it is compared with a policy that has no `wdr`.
        verdicts: By segment, the headline's verdict and reason.
    """

    name: str
    own: PolicyEstimates
    shown: list[str]
    headline: str
    sampling: str
    verdicts: list[tuple[Verdict, str | None]]

    @property
    def answered(self) -> Flags:
        return np.array([verdict != "insufficient" for verdict, _ in self.verdicts])


class Judge:
    """Makes intervals and verdicts for the policies of one log."""

    def __init__(self, totals: Totals, options: Options, estimated: bool) -> None:
        self.totals, self._options, self._estimated = totals, options, estimated
        self.alpha = 1 - options.confidence
        self._natural = "wis" if totals.rewards_come_last else "wpdis"

    def judged(self, name: str, learned_here: bool = False) -> Judged:
        if name == LOGGED:
            own, shown, headline, sampling = self.totals.logged(), [MEAN], MEAN, self._natural
        else:
            own = self.totals.policy(name)
            shown, headline, sampling = self._route(list(own.estimates))
        return Judged(
            name, own, shown, headline, sampling, self.verdicts(own, headline, learned_here)
        )

    def interval(self, own: PolicyEstimates, estimator: str, alpha: float) -> Interval:
        trust = own.trust(estimator)
        return Interval.of(own.estimates[estimator], trust, self.totals.returns, alpha)

    def bounds(self, policy: Judged, estimator: str) -> tuple[Floats, Floats]:
        """The hull of the estimator's own interval and the headline's, which alone is proven."""
        lower, upper = np.full((2, self.totals.segments), np.nan)
        for name in {estimator, policy.headline}:
            interval = self.interval(policy.own, name, self.alpha)
            value = interval.estimate.value
            lower = np.fmin(lower, np.fmin(interval.lower, value))
            upper = np.fmax(upper, np.fmax(interval.upper, value))
        known = policy.answered & np.isfinite(policy.own.estimates[estimator].value)
        return np.where(known, lower, np.nan), np.where(known, upper, np.nan)

    def verdicts(
        self, own: PolicyEstimates, estimator: str, learned_here: bool = False
    ) -> list[tuple[Verdict, str | None]]:
        trust, interval = own.trust(estimator), self.interval(own, estimator, self.alpha)
        width = interval.upper - interval.lower
        widening = divide(width, normal_width(interval.estimate, self.alpha), np.inf)
        lowest, highest = self.totals.returns
        unseen = np.zeros_like(width) if own.unseen is None else own.unseen
        columns = {
            "units": self.totals.paired.units,
            "ess": trust.ess,
            "miss": trust.miss,
            "z": trust.z,
            "mean_weight": trust.mean_weight,
            "widening": widening,
            "unseen": unseen,
            "clipped": own.clipped,
            "weightless": own.final.ess == 0,
            "mismatched": own.mismatched & (estimator == "wdr"),
            "constant": highest - lowest <= 1e-14 * np.abs(highest) + 1e-100,
        }
        return [
            judge(
                Evidence(
                    **dict(zip(columns, row, strict=True)),
                    unit="cluster" if self._options.cluster else "episode",
                    learned_here=learned_here,
                    estimated=self._estimated and own.position > 0,
                )
            )
            for row in zip(*(column.tolist() for column in columns.values()), strict=True)
        ]

    def _route(self, available: Sequence[str]) -> tuple[list[str], str, str]:
        """The estimators to show, the headline, and the best one that needs no Q̂."""
        shown = list(self._options.estimators)
        if not shown:
            redundant = ("pdis", "wpdis") if self.totals.horizon == 1 else ()
            shown = [name for name in ESTIMATORS if name in available and name not in redundant]
        sampling = next((n for n in (self._natural, "wpdis", "wis") if n in shown), None)
        if "wdr" in shown and "wdr" in available:
            return shown, "wdr", sampling or self._natural
        if sampling is None:
            # In place of a `wdr` that cannot be had, the best that can.
            sampling = self._natural if "wdr" in shown else "wis"
            shown.append(sampling)
        return shown, sampling, sampling
