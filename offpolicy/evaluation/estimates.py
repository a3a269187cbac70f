"""Every estimate of every policy, and the trust in its weights, from the merged sums."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.arrays import Flags, Floats, divide
from offpolicy.estimators.clusters import ClusterSums
from offpolicy.estimators.episodes import discounts
from offpolicy.estimators.formulas import Estimate, Partials, bucket_mean, ratio_estimates
from offpolicy.estimators.long_episodes import largest_pull, open_ended_factor, weight_growth
from offpolicy.estimators.magic import magic
from offpolicy.estimators.ratios import Ratios
from offpolicy.estimators.stepwise import StepWeights
from offpolicy.estimators.sums import Scaled, bucket_count, folded
from offpolicy.estimators.trust import Trust, z_floor_for
from offpolicy.estimators.verdict import LEAST_ESS
from offpolicy.evaluation.options import LOGGED
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.second_pass import Fit

MEAN = "mean"
"""The logger's own estimator: the mean return."""

_Z_MISMATCH = 5
_ROUNDED_PREDICTIONS = 1e-3


@dataclass(frozen=True)
class PolicyEstimates:
    """One policy's estimates by estimator; every array is by segment.

    Attributes:
        position: Its place among the paired ratios.
        final: The trust in its final weights, and `stepwise` that in its weights at all steps.
        unseen: Its probability on unseen actions; None if that cannot be known.
        clipped: The share of its weight that clipping removed.
        mismatched: Whether its V̂ contradicts its Q̂.
        step_ess: By segment and step, the effective sample size; empty if no estimator needs it.
    """

    position: int
    final: Trust
    stepwise: Trust
    unseen: Floats | None
    clipped: Floats
    mismatched: Flags
    step_ess: Floats
    estimates: dict[str, Estimate] = field(default_factory=dict)

    def trust(self, estimator: str) -> Trust:
        return self.stepwise if estimator in ("wpdis", "wdr", "magic") else self.final


class Totals:
    """The sums of both passes over the whole log, and what follows from them."""

    def __init__(self, sums: dict[str, Any], plan: Plan, fit: Fit) -> None:
        self._sums, self._plan, self._fit = sums, plan, fit
        self.segments, self.horizon = fit.stakes.shape
        self.paired = self._ratios("paired")
        self.returns: tuple[Floats, Floats] = -self.total("lowest"), self.total("highest")
        self._clustered = bool(plan.options.cluster)
        self._wis = ratio_estimates(self.paired, sample_variance=self._clustered)
        self._logged_trust = Trust.of_final_weights(self.paired, 0, np.zeros(self.segments))

    def total(self, name: str) -> Floats:
        """A plain sum by segment, which is 0 if no batch had cause to keep it."""
        return self._sums[name].values if name in self._sums else np.zeros(self.segments)

    @property
    def rewards_come_last(self) -> bool:
        return not self.total("early rewards").any()

    @property
    def largest_shares(self) -> Floats:
        """By segment and paired ratio, the heaviest unit's share of the weight."""
        return divide(self.paired.peak, self.paired.total)

    def logged(self) -> PolicyEstimates:
        """The logger: its mean return, also in the forms that pair with other estimators."""
        trust = self._logged_trust
        estimates = {MEAN: self._wis[0], "wis": self._wis[0]}
        if self.horizon > 1:
            estimates["wpdis"] = bucket_mean(self._by_bucket("returns"), self._counts).total()
        if LOGGED in self._fit.robust:
            estimates["wdr"] = self.policy(LOGGED).estimates["wdr"]
        nothing = np.zeros(self.segments)
        return PolicyEstimates(
            0, trust, trust, None, nothing, nothing > 0, trust.ess[:, None], estimates
        )

    def policy(self, name: str) -> PolicyEstimates:
        plan = self._plan
        position = 1 + list(plan.weighting.targets).index(name)
        lost = self.total(plan.key(name, "clipped")) / self.paired.total[:, 0]
        unseen = np.minimum(self.total(plan.key(name, "unseen")) / self.paired.total[:, 0], 1.0)
        z_floor = z_floor_for(name in plan.weighting.tables, lost)
        final = Trust.of_final_weights(self.paired, position, z_floor)
        clipped = divide(lost, lost + final.mean_weight)
        weights = self._step_weights(name) if plan.key(name, "rewards") in self._sums else None
        stepwise = final
        if weights and self.horizon > 1:
            stepwise = final.over_steps(
                weights, self._counts, self._fit.stakes, self._logged_trust, z_floor
            )
        if not plan.bandit:
            final, stepwise = self._allowing_for_long_episodes(name, position, final, stepwise)
        step_ess = np.tile(final.ess[:, None], int(self.horizon == 1))
        if weights:
            step_ess = weights.alive / weights.inverse_ess()
        return PolicyEstimates(
            position,
            final.missing_at_least(np.maximum(unseen, clipped)),
            stepwise.missing_at_least(np.maximum(unseen, clipped)),
            unseen if name in plan.weighting.tables else None,
            clipped,
            self._mismatched(name),
            step_ess,
            self._sampling(name, position, weights) | self._robust(name, weights),
        )

    def _allowing_for_long_episodes(
        self, name: str, position: int, final: Trust, stepwise: Trust
    ) -> tuple[Trust, Trust]:
        """Long episodes can have both the heaviest weights and the most extreme returns."""
        lengths = self.total("lengths")
        last = lengths.shape[1] - 1 - (lengths[:, ::-1] > 0).argmax(axis=1)
        longest = lengths[np.arange(self.segments), last]
        are_unequal = longest < lengths.sum(axis=1)
        weights = self._by_bucket(self._plan.key(name, "final weights"))
        earned = self._by_bucket(self._plan.key(name, "weighted returns"))
        by_length = self._sums[self._plan.key(name, "weights by length")].logarithms()[..., 0]
        pull, growth = (
            largest_pull(weights, earned, self.returns),
            weight_growth(lengths, by_length),
        )
        factor = open_ended_factor(growth, final.leverage, self._tail, longest) * are_unequal
        unseen = np.minimum(factor * pull, 1.0)
        # Off its route, `wis` covers only with a pseudo-episode as heavy as any.
        heaviest = self.largest_shares[:, position] * (are_unequal & (not self.rewards_come_last))
        return final.with_leverage(np.maximum(unseen, heaviest)), stepwise.with_leverage(
            unseen * self._fit.stakes[np.arange(self.segments), last]
        )

    def _mismatched(self, name: str) -> Flags:
        """Where the user's V̂ is plainly not the policy's mean of their Q̂."""
        if name not in self._plan.predictions:
            return np.zeros(self.segments, dtype=bool)
        ratios = self._ratios(self._plan.key(name, "predictions"))
        weighted, mean = ratio_estimates(ratios, sample_variance=True)
        gap = weighted.minus(mean)
        # Heavy ratios that the log lacks, and rounding, could each explain a part of the gap.
        lacking = np.abs(1 - ratios.total[:, 0] / ratios.total[:, 1]) + _ROUNDED_PREDICTIONS
        explained = _Z_MISMATCH * gap.std_error + lacking * (self.returns[1] - self.returns[0])
        enough = ratios.share_products()[:, 0, 0] < 1 / LEAST_ESS
        mismatched: Flags = enough & (np.abs(gap.value) > explained)
        return mismatched

    def _sampling(
        self, name: str, position: int, weights: StepWeights | None
    ) -> dict[str, Estimate]:
        estimates = self._unnormalised(name, "ois", "pdis") | {"wis": self._wis[position]}
        if self.horizon == 1:
            estimates["wpdis"] = estimates["wis"]
        elif weights:
            estimates["wpdis"] = self._per_step(name, "rewards", weights).total()
        return estimates

    def _robust(self, name: str, weights: StepWeights | None) -> dict[str, Estimate]:
        if name not in self._fit.robust:
            return {}
        if weights is None:
            first = 2 * self._fit.robust.index(name)
            parts = Partials.of_estimates(self._bandit_parts[first : first + 2])
        else:
            start = bucket_mean(self._by_bucket(self._plan.key(name, "start")), self._counts)
            parts = start.followed_by(self._per_step(name, "errors", weights))
        estimates = self._unnormalised(name, "dr") | {"wdr": parts.total()}
        if "magic" in self._plan.options.estimators:
            estimates["magic"] = magic(parts)
        unknown = np.full((self.segments, 1), np.nan)
        if name in self._plan.predictions:
            estimates["model"] = Estimate(parts.values[:, 0], unknown)
        elif (key := self._plan.key(name, "model")) in self._sums:
            estimates["model"] = Estimate(self.total(key) / self.paired.total[:, 0], unknown)
        return estimates

    def _unnormalised(self, name: str, *estimators: str) -> dict[str, Estimate]:
        keys = {estimator: self._plan.key(name, estimator) for estimator in estimators}
        return {
            estimator: ratio_estimates(self._ratios(key), sample_variance=True)[0]
            for estimator, key in keys.items()
            if key in self._sums
        }

    def _per_step(self, name: str, quantity: str, weights: StepWeights) -> Partials:
        """The μₜ. A step without weight leaves the sum undefined, unless little is at stake."""
        gammas = discounts(self._plan.options.gamma, self.horizon)
        means, influences = weights.means(self._scaled(self._plan.key(name, quantity)), gammas)
        means[~weights.alive & (self._fit.stakes > 1 / LEAST_ESS)] = np.nan
        return Partials.of_buckets(means, influences)

    def _step_weights(self, name: str) -> StepWeights:
        names = [f"{kind} {power}" for kind in ("running", "ended") for power in (1, 2, 3)]
        return StepWeights.of({n: self._scaled(self._plan.key(name, n)) for n in names})

    @cached_property
    def _bandit_parts(self) -> list[Estimate]:
        return ratio_estimates(self._ratios("robust"), sample_variance=self._clustered)

    @cached_property
    def _tail(self) -> Floats:
        """How many standard deviations the farthest return lies from the mean."""
        mean = self._wis[0]
        farthest = np.maximum(self.returns[1] - mean.value, mean.value - self.returns[0])
        return np.nan_to_num(divide(farthest, mean.std_error * np.sqrt(self._logged_trust.ess)))

    @cached_property
    def _counts(self) -> Floats:
        return self._by_bucket("counts")

    def _by_bucket(self, key: str) -> Floats:
        return self._scaled(key).sums[:, 0]

    def _scaled(self, key: str) -> Scaled:
        scaled = self._sums[key]
        buckets = min(scaled.sums.shape[2], bucket_count(self.segments, self.horizon))
        return Scaled(scaled.shift, folded(scaled.sums, buckets))

    def _ratios(self, key: str) -> Ratios:
        sums: Ratios | ClusterSums = self._sums[key]
        return sums.ratios() if isinstance(sums, ClusterSums) else sums
