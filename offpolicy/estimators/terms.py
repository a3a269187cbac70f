"""What each estimator adds up over a batch. `formulas` turns these sums into estimates."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from offpolicy.arrays import Floats, max_by
from offpolicy.estimators.clusters import ClusterSums
from offpolicy.estimators.episodes import MODERATE_LOG_WEIGHT, Episodes, Grouping, relative_weights
from offpolicy.estimators.ratios import Ratios, Term, per_unit
from offpolicy.estimators.sums import Scaled, Total, rescaling


@dataclass(frozen=True)
class Contribution:
    """One policy's sums by name, and its terms whose covariance with other policies' is kept."""

    sums: dict[str, Any]
    paired: list[Term]


def logged_sums(episodes: Episodes) -> Contribution:
    """The sums that do not depend on a target."""
    returns, segment, segments = episodes.returns, episodes.segment, episodes.segments
    counted = returns if episodes.sample_weight is None else returns * episodes.sample_weight
    sums: dict[str, Any] = {
        "episodes": Total(episodes.by_segment(None)),
        "steps": Total(episodes.by_segment(episodes.lengths.astype(np.float64))),
        "highest": Total(max_by(segment, returns, segments), "max"),
        "lowest": Total(max_by(segment, -returns, segments), "max"),
    }
    if not episodes.bandit:
        size = np.abs(episodes.discounted_rewards)
        by_step = episodes.by_length(episodes.last(size))
        size[episodes.ends] = 0
        sums |= {
            "lengths": Total(episodes.by_length(None)),
            "last rewards": Total(by_step),
            "early rewards": Total(episodes.by_segment(episodes.total(size))),
            "counts": episodes.by_bucket(episodes.counts),
            "returns": episodes.by_bucket(counted),
        }
    return Contribution(sums, [episodes.mean_term(counted)])


def sampling_sums(
    episodes: Episodes, log_weights: Floats, estimators: Collection[str]
) -> Contribution:
    """The sums of `ois`, `wis`, `pdis` and `wpdis`, and of the weights' diagnostics."""
    log_weights = episodes.counted(log_weights)
    final = episodes.last(log_weights)
    shift, weights = relative_weights(final, episodes.segment, episodes.segments)
    weighted_returns = weights * episodes.returns
    sums: dict[str, Any] = {}
    if not episodes.bandit:
        by_length = episodes.by_length(weights)
        shifts = np.broadcast_to(shift[:, None], by_length.shape).copy()
        sums["weights by length"] = Scaled(shifts, by_length[..., None])
        sums["final weights"] = episodes.by_bucket(weights, shift)
        sums["weighted returns"] = episodes.by_bucket(weighted_returns, shift)
    if "ois" in estimators:
        sums["ois"] = episodes.ratios([episodes.mean_term(weighted_returns, shift)])
    earned = None
    if "wpdis" in estimators and not episodes.bandit:
        step_shift, step_weights = episodes.rows.shifted(log_weights)
        sums |= _weight_sums("running", episodes.rows, step_shift, step_weights)
        sums |= _weight_sums("ended", episodes.endings, *episodes.endings.shifted(final))
        step_weights *= episodes.reward
        sums["rewards"] = episodes.rows.by_bucket(step_shift, step_weights)
        earned = None if step_shift.any() else step_weights
    if "pdis" in estimators:
        totals = _weighted_totals(episodes, log_weights, episodes.reward, earned)
        sums["pdis"] = episodes.ratios([episodes.mean_term(*totals)])
    return Contribution(sums, [Term(weighted_returns, weights, shift, shift)])


def robust_sums(
    episodes: Episodes, log_weights: Floats, q_hat: Floats, v_hat: Floats
) -> Contribution:
    """The sums of `dr` and `wdr`, from the errors dₜ = rₜ + γ V̂(sₜ₊₁) − Q̂(sₜ, aₜ).

    V̂ is 0 after an episode's last row, also if it was cut off, as for every other estimator.
    """
    log_weights = episodes.counted(log_weights)
    errors = episodes.reward - q_hat
    start = episodes.first(v_hat) * episodes.counts
    sums: dict[str, Any] = {}
    paired, weighted = [], None
    if episodes.bandit:
        shift, weights = relative_weights(log_weights, episodes.segment, episodes.segments)
        paired = [episodes.mean_term(start), Term(weights * errors, weights, shift, shift)]
    else:
        following = episodes.gamma * v_hat
        following[episodes.starts] = 0
        errors[:-1] += following[1:]
        step_shift, weights = episodes.rows.shifted(log_weights)
        weights *= errors
        sums["errors"] = episodes.rows.by_bucket(step_shift, weights)
        sums["start"] = episodes.by_bucket(start)
        weighted = None if step_shift.any() else weights
    correction, shift = _weighted_totals(episodes, log_weights, errors, weighted)
    scale = np.maximum(shift, 0.0)
    terms = start * per_unit(np.exp(-scale), episodes.segment)
    terms += correction * per_unit(rescaling(shift, scale), episodes.segment)
    sums["dr"] = episodes.ratios([episodes.mean_term(terms, scale)])
    return Contribution(sums, paired)


def prediction_sums(
    episodes: Episodes, log_ratios: Floats, q_hat: Floats, v_hat: Floats
) -> Ratios | ClusterSums:
    """Σ ρQ̂ / Σ ρ and the mean of V̂, over all rows. They agree if V̂ is the policy's mean of Q̂."""
    ratios, nothing = np.exp(np.minimum(log_ratios, 50.0)), np.zeros(episodes.segments)
    sides = ((ratios * q_hat, ratios), (v_hat, np.ones(len(v_hat))))
    totals = ([episodes.total(rows) * episodes.counts for rows in side] for side in sides)
    return episodes.ratios([Term(a, b, nothing, nothing) for a, b in totals])


def clipped(episodes: Episodes, log_weights: Floats, cap: float) -> tuple[Floats, Total]:
    """The log-weights held to `cap`, and the sum of the most that each episode lost by it."""
    highest = np.maximum.reduceat(log_weights, episodes.starts)
    lost = np.maximum(bounded_exp(highest) - cap, 0.0) * episodes.counts
    return np.minimum(log_weights, np.log(cap)), Total(episodes.by_segment(lost))


def bounded_exp(log_weights: Floats) -> Floats:
    """Weights that stay finite when summed, for shares that are capped at 1 anyway."""
    return np.exp(np.minimum(log_weights, 500.0))


def _weight_sums(
    name: str, grouping: Grouping, shift: Floats, weights: Floats
) -> dict[str, Scaled]:
    powers = weights * weights
    squares = grouping.by_cell(2 * shift, powers)
    powers *= weights
    return {
        f"{name} 1": grouping.by_bucket(shift, weights),
        f"{name} 2": squares,
        f"{name} 3": grouping.by_cell(3 * shift, powers),
    }


def _weighted_totals(
    episodes: Episodes, log_weights: Floats, values: Floats, weighted: Floats | None
) -> tuple[Floats, Floats]:
    """Each episode's Σₜ γᵗ wₜ · valuesₜ, relative to a shift for its segment.

    `weighted` is wₜ · valuesₜ if that is at hand, and is overwritten.
    """
    if weighted is None and log_weights.max() <= MODERATE_LOG_WEIGHT:
        weighted = np.exp(log_weights)
        weighted *= values
    if weighted is not None:
        if episodes.discounts is not None:
            weighted *= episodes.discounts
        return episodes.total(weighted), np.zeros(episodes.segments)
    # Only steps with a value set the shift: a huge weight on no reward must not drown the rest.
    exponents = np.where(values == 0, -np.inf, log_weights + xlogy(episodes.steps, episodes.gamma))
    shift, weights = relative_weights(
        exponents, episodes.each_row(episodes.segment), episodes.segments
    )
    return episodes.total(weights * values), shift
