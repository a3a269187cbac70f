"""A batch as statistics see it: its episodes, each metric's returns and each policy's weights.

Each of these is worked out once, for the first statistic that asks.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from offpolicy.arrays import Floats, Ints
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.probabilities import Probabilities
from offpolicy.sums.episodes import Episodes
from offpolicy.sums.weights import PolicyWeights, Weights

Shared = TypeVar("Shared")

_LARGEST_RATIO = float(np.exp(50))
# The weights of longer episodes so often leave the range of floats that it is not worth trying.
_LONGEST_PRODUCT = 256

SINCE_START, TO_NEXT = "discount since the start", "discount to the next row"
"""The inputs of a discount by time. Rewards and predictions then carry it, and γ is 1."""


@dataclass(frozen=True)
class Metric:
    """An outcome that policies are judged by: its name, and its rewards' column in a batch.

    Attributes:
        bounds: The lowest and highest possible return, as far as the user has stated them.
        per: The metric that it is divided by, if it is a ratio.
        level: If it is a quantile or a tail's mean, the share of the returns below that point.
        tail: For a tail's mean, −1 for the returns below the point and +1 for those above.
    """

    name: str
    column: str
    bounds: tuple[float, float] = (-np.inf, np.inf)
    lower_is_better: bool = False
    margin: float = 0.0
    per: "Metric | None" = None
    level: float | None = None
    tail: int = 0

    @property
    def is_mean(self) -> bool:
        return self.per is None and self.level is None


class Predictor(Protocol):
    """A model of one policy's returns in one metric, which has not seen the rows it predicts."""

    @property
    def size(self) -> int:
        """About how many numbers it holds of its own."""

    def predict(self, rows: "Rows") -> tuple[Floats, Floats]:
        """Q̂(sₜ, aₜ) and V̂(sₜ) for each row."""

    def start_values(self, rows: "Rows") -> Floats | None:
        """The model's best value for each episode's first state, if it has one."""


@dataclass(eq=False)
class Rows:
    """What a statistic is computed from.

    Attributes:
        segments: The `by` values of the batch's segments, sorted; no columns without `by`.
        numbers: The rewards and the learners' inputs, by name.
        pairs: For each index of the policy tables, each row's state-action pair.
        cap: The cap on the weights.
        probabilities: The batch itself and its ratios. Rows that were kept lack them, and have
            `kept_weights` by policy instead, and the `kept_ratios` if those are needed.
        keeps: The policies whose weights go into `kept_weights` when they are worked out.
        predictors: By policy and metric, once they are fitted.
        by_slot: Whether a row is a slot of a list, and is weighed by its own ratio alone.
    """

    episodes: Episodes
    segments: pl.DataFrame
    numbers: Mapping[str, NDArray[Any]]
    pairs: Sequence[Ints]
    cap: float | None
    probabilities: Probabilities | None
    kept_weights: dict[str, Weights] = field(default_factory=dict)
    predictors: Mapping[tuple[str, Metric], Predictor] = field(default_factory=dict)
    by_slot: bool = False
    kept_ratios: Mapping[str, Floats] = field(default_factory=dict)
    keeps: Collection[str] = ()

    @property
    def source(self) -> Probabilities:
        assert self.probabilities, "only statistics that need no fit can read the batch itself"
        return self.probabilities

    def rewards(self, metric: Metric) -> Floats:
        return self.shared(metric.column, lambda: self.timed(self.numbers[metric.column]))

    def timed(self, by_row: Floats) -> Floats:
        """Amounts as they count at the episode's start, if the discount is by time."""
        return by_row * self.numbers[SINCE_START] if SINCE_START in self.numbers else by_row

    def returns_to_go(self, metric: Metric) -> Floats:
        """Gₜ = rₜ + γ Gₜ₊₁ for each row."""
        episodes, rewards = self.episodes, self.rewards(metric)
        return self.shared(
            metric, lambda: episodes.running_sum(rewards, episodes.gamma, reverse=True)
        )

    def returns(self, metric: Metric) -> Floats:
        """G = Σ γᵗ rₜ for each episode."""
        return self.shared((metric, 0), lambda: self.episodes.first(self.returns_to_go(metric)))

    def exact_ratios(self, policy: str) -> Floats:
        """ρₜ for each row, which may be infinite."""
        if policy in self.kept_ratios:
            return self.kept_ratios[policy]
        return self.own(policy, "ratios", lambda: self.source.ratio(policy))

    def ratios(self, policy: str) -> Floats:
        """The same, but small enough for products of several."""
        return np.minimum(self.exact_ratios(policy), _LARGEST_RATIO)

    def weights(self, policy: str) -> PolicyWeights:
        def weights() -> PolicyWeights:
            uncapped = self.kept_weights.get(policy) or self._products(policy)
            if policy in self.keeps:
                self.kept_weights[policy] = uncapped
            return PolicyWeights(self.episodes, uncapped, self.cap)

        return self.own(policy, "weights", weights)

    def episode_weights(self, policy: str) -> Weights:
        """Each episode's last weight, or the mean of its slots'."""
        own = self.weights(policy)
        return own.mean if self.by_slot else own.last

    def final_weights(self, policy: str) -> tuple[Floats, Floats]:
        """A shift for each segment, and the `episode_weights` relative to their shift."""
        episodes = self.episodes
        if policy == LOGGED:
            return np.zeros(episodes.segments), episodes.counts

        def final() -> tuple[Floats, Floats]:
            return self.episode_weights(policy).relative(episodes.segment, episodes.segments)

        return self.shared(("final", policy), final)

    def predictions(self, policy: str, metric: Metric) -> tuple[Floats, Floats]:
        """Q̂(sₜ, aₜ) and V̂(sₜ) for each row."""

        def predicted() -> tuple[Floats, Floats]:
            q_hat, v_hat = self.predictors[policy, metric].predict(self)
            return self.timed(q_hat), self.timed(v_hat)

        return self.own(policy, metric, predicted)

    def errors(self, policy: str, metric: Metric) -> Floats:
        """dₜ = rₜ + γ V̂(sₜ₊₁) − Q̂(sₜ, aₜ)."""
        return self.own(
            policy,
            ("errors", metric),
            lambda: self.episodes.errors(self.rewards(metric), *self.predictions(policy, metric)),
        )

    def shared(self, key: Hashable, compute: Callable[[], Shared]) -> Shared:
        """`compute()`, which is kept for as long as these rows are."""
        return _remembered(self._shared, key, compute)

    def _products(self, policy: str) -> Weights:
        episodes = self.episodes
        if policy == LOGGED:
            return Weights(np.ones(len(episodes)), False)

        def logarithms() -> Floats:
            ratios = self.source.log_ratio(policy)
            return ratios if self.by_slot else episodes.running_sum(ratios)

        if self.source.has_logarithms or episodes.longest > _LONGEST_PRODUCT:
            return Weights.of_logarithms(logarithms())
        ratios = self.exact_ratios(policy)
        return Weights.of(ratios if self.by_slot else episodes.running_product(ratios), logarithms)

    def own(self, policy: str, key: Hashable, compute: Callable[[], Shared]) -> Shared:
        """The same, but only until another policy is asked for, to hold one's rows at a time."""
        if policy not in self._by_policy and not self.episodes.is_one_step:
            self._by_policy.clear()
        return _remembered(self._by_policy.setdefault(policy, {}), key, compute)

    def __post_init__(self) -> None:
        self._shared: dict[Hashable, Any] = {}
        self._by_policy: dict[str, dict[Hashable, Any]] = {}


def _remembered(memo: dict[Hashable, Any], key: Hashable, compute: Callable[[], Shared]) -> Shared:
    if key not in memo:
        memo[key] = compute()
    found: Shared = memo[key]
    return found
