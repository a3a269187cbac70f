"""`magic`, and the intervals of a value and a lift, as plain loops over episodes of several steps.

The target is a column, at 95%, on a small log without clusters or sample weights. The tuned
numbers are written out again here, so that a change to either copy shows.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, pvariance

import numpy as np
import polars as pl
from scipy import stats

from offpolicy.hashing import stable_hash
from tests import oracle

BUCKETS = 1024
NORMAL, STUDENT = stats.norm.ppf(0.975), stats.t.ppf(0.975, BUCKETS - 1)


def ramp(x, start, stop, first, last):
    return first + (last - first) * min(max((x - start) / (stop - start), 0), 1)


def dot(one, other):
    return sum(a * b for a, b in zip(one, other, strict=True))


def leverage(w):
    return sum(x**3 for x in w) / (sum(w) * dot(w, w))


def missed(w, variance):
    """The mass that weights miss, given the variance of their mean over its square."""
    mean = fmean(w)
    excess = 1 - 1 / mean
    z = 0 if abs(mean - 1) < 0.001 else excess / math.sqrt(variance + max(excess, 0) / len(w))
    if z > 3:
        return excess
    return max(1 - mean, 0) if z < -3 or leverage(w) > 0.01 else 0


def reach_toward(end, start, value, error, h):
    """From the value to the Beta quantile, with a pseudo-episode of leverage h at `end`."""
    span, y = abs(end - start), (value - start) / (end - start)
    m = (y + h) / (1 + h)
    variance = ((error / span) ** 2 + h * (m - y) ** 2 + h**2 * (1 - m) ** 2) / (1 + h) ** 2
    k = m * (1 - m) / variance
    return span * (stats.beta.ppf(0.975, m * k, (1 - m) * k) - y)


@dataclass
class Side:
    """An estimate. `chance` and `missed` are how far its interval reaches below and above."""

    value: float
    influence: list
    chance: list
    missed: list
    pseudo_episode: float


class Log:
    def __init__(self, frame, gamma):
        self.episodes, self.gamma = oracle.episodes_of(frame), gamma
        self.n, self.steps = len(self.episodes), range(max(map(len, self.episodes)))
        self.weights = [oracle.weights(episode) for episode in self.episodes]
        self.final = [own[-1] for own in self.weights]
        self.to_go = [oracle.returns(episode, gamma) for episode in self.episodes]
        self.earned = [own[0] for own in self.to_go]
        keys = pl.DataFrame({"episode": [episode[0]["episode"] for episode in self.episodes]})
        self.bucket = [int(each) % BUCKETS for each in stable_hash(keys)]
        longest = sum(len(episode) == len(self.steps) for episode in self.episodes)
        self.has_horizon = longest >= 30 or longest == self.n

    def weights_at(self, t):
        return [own[min(t, len(own) - 1)] for own in self.weights]

    def by_bucket(self, values):
        sums = [0.0] * BUCKETS
        for bucket, value in zip(self.bucket, values, strict=True):
            sums[bucket] += value
        return sums

    def bucket_influence(self, influence):
        return [x * math.sqrt(BUCKETS / (BUCKETS - 1)) for x in self.by_bucket(influence)]

    def stakes(self):
        """How much of the return each step's weight bears on."""
        sizes = [[abs(r) for r in oracle.rewards(e, self.gamma)] for e in self.episodes]
        total, spans, stakes = sum(map(sum, sizes)), [], []
        for t in self.steps:
            left = [own[t] if t < len(own) else 0 for own in self.to_go]
            spans.append(self.gamma**t * (max(left) - min(left)))
        for t in self.steps:
            stake = max(self.gamma**t, sum(own[-1] for own in sizes if len(own) > t) / total)
            stakes.append(min(stake, max(spans[t:]) / max(spans)) if self.has_horizon else stake)
        return stakes

    def long_episode(self):
        """The leverage of an episode that is longer than any in the log."""
        if self.has_horizon:
            return 0
        w, g = self.final, self.earned
        growth = fmean(own[-1] for own in self.weights if len(own) == len(self.steps)) / fmean(w)
        factor = ramp(growth, 1, 4, 0, 4)
        tail = max(max(g) - fmean(g), fmean(g) - min(g)) / math.sqrt(pvariance(g))
        value, influence = oracle.wis(self.episodes, self.gamma)
        pull = max(map(abs, self.by_bucket(influence))) / max(max(g) - value, value - min(g))
        return min(factor * ramp(tail, 2, 3.5, 0, 1) * pull, 1)

    def trust(self, estimator):
        """The leverage and the missed mass."""
        w, n = self.final, self.n
        if estimator == "wis":
            along_the_way = any(row["reward"] for e in self.episodes for row in e[:-1])
            are_unequal = len(set(map(len, self.episodes))) > 1
            heaviest = max(w) / sum(w) if along_the_way and are_unequal else 0
            miss = missed(w, pvariance(w) / (n - 1) / fmean(w) ** 2)
            return max(leverage(w), self.long_episode(), heaviest), miss
        stakes, leverages, misses = self.stakes(), [], []
        for t, stake in enumerate(stakes):
            total = sum(w := self.weights_at(t))
            apart = self.bucket_influence([x / total - 1 / n for x in w])
            leverages.append(0.5 * stake * leverage(w))
            misses.append(stake * missed(w, dot(apart, apart)))
        return max(*leverages, 1 / n, stakes[-1] * self.long_episode()), max(misses)

    def range(self):
        """The returns' range, stretched at a far end if one episode has much of the variance."""
        g = self.earned
        mean, deviation, ends = fmean(g), math.sqrt(pvariance(g)), [min(g), max(g)]
        if len({abs(x) for x in g if x}) == 1:
            return ends
        on_the_lift = [(min(w, 3) - 1) * x for w, x in zip(self.final, g, strict=True)]
        share = max(max(x * x for x in pulls) / dot(pulls, pulls) for pulls in (g, on_the_lift))
        for side, sign in enumerate((-1, 1)):
            if sign * ends[side] > 0:
                far = ramp(abs(ends[side] - mean) / deviation, 5, 8, 0, 1)
                ends[side] += (ends[side] - mean) * far * ramp(share, 0, 0.375, 0, 1.5)
        return ends

    def side(self, estimator, is_logger=False):
        if is_logger:
            value, h, miss = fmean(self.earned), 1 / self.n, 0
            influence = [(g - value) / self.n for g in self.earned]
        elif estimator == "wis":
            (value, influence), (h, miss) = oracle.wis(self.episodes, self.gamma), self.trust("wis")
        else:
            value, influence = oracle.stepwise(self.episodes, self.gamma, estimator == "wdr")
            h, miss = self.trust(estimator)
        if estimator != "wis":
            influence = self.bucket_influence(influence)
        error = oracle.norm(influence) * (1 if estimator == "wis" else STUDENT / NORMAL)
        low, high = self.range()
        chance = [reach_toward(*ends, value, error, h) for ends in ((low, high), (high, low))]
        rooms = value - low - chance[0], high - value - chance[1]
        lost = [miss * x if estimator == "wis" else min(miss * (high - low), x) for x in rooms]
        return Side(value, influence, chance, lost, h * max(value - low, high - value))

    def value_interval(self, estimator):
        own = self.side(estimator)
        return own.value - own.chance[0] - own.missed[0], own.value + own.chance[1] + own.missed[1]

    def lift_interval(self, estimator):
        """MOVER, with missed mass and a pseudo-episode that cannot cancel."""
        new, old = self.side(estimator), self.side(estimator, is_logger=True)
        z, lift = NORMAL if estimator == "wis" else STUDENT, new.value - old.value
        error = oracle.norm([a - b for a, b in zip(new.influence, old.influence, strict=True)])
        errors = oracle.norm(new.influence) * oracle.norm(old.influence)
        correlation, total = dot(new.influence, old.influence) / errors, sum(self.final)
        shares = [w / total for w in self.final]
        apart = oracle.norm([share - 1 / self.n for share in shares])
        disagreement = apart / math.sqrt(dot(shares, shares) + 1 / self.n)
        pseudo_episode = disagreement * max(new.pseudo_episode, old.pseudo_episode)
        bounds = []
        for side, sign in enumerate((-1, 1)):
            a, b = new.chance[side], old.chance[1 - side]
            squared = max(a * a + b * b - 2 * correlation * a * b, (z * error) ** 2)
            reach = math.sqrt(squared + (z * pseudo_episode) ** 2) + new.missed[side]
            bounds.append(lift + sign * reach)
        # No decision may rest on the mass by which the mean weight is off 1.
        mean = total / self.n
        gap = 1 - min(mean, 1 / mean)
        gap_z = gap / apart if gap > 0.001 else 0
        for side, end in enumerate(self.range()):
            reach = max(gap - self.trust(estimator)[1], 0) * (end - new.value)
            counts = abs(reach) <= 3 * gap_z * error and (mean < 1 or gap_z > 2)
            noise = z * (math.hypot(error, apart * (end - new.value)) - error)
            reach += math.copysign(min(abs(reach), noise), reach)
            if counts and bounds[side] * (bounds[side] + reach) < 0:
                bounds[side] += reach
        return tuple(bounds)

    def j_step_returns(self):
        """The model's value, and then with each step's correction: the value and its influence."""
        starts = [episode[0]["v_hat"] for episode in self.episodes]
        errors = [oracle.errors(episode, self.gamma) for episode in self.episodes]
        value = fmean(starts)
        influence = [(v - value) / self.n for v in starts]
        yield value, self.bucket_influence(influence)
        for t in self.steps:
            w, d = self.weights_at(t), [own[t] if t < len(own) else 0 for own in errors]
            total = sum(w)
            value += (mean := dot(w, d) / total)
            for i in range(self.n):
                influence[i] += w[i] * (d[i] - mean) / total
            yield value, self.bucket_influence(influence)

    def magic(self):
        """The value and error of the blend with the least variance + bias², for up to 5 steps.

        Each subset of the returns has a best blend; the answer is the best without a negative part.
        """
        values, influences = zip(*self.j_step_returns(), strict=True)
        margin = 1.645 * oracle.norm(influences[-1])
        biases = [max(abs(value - values[-1]) - margin, 0) for value in values]
        covariance = np.array([[dot(a, b) for a in influences] for b in influences])
        loss, blends = covariance + np.outer(biases, biases), []
        for size in range(1, len(values) + 1):
            for subset in map(list, combinations(range(len(values)), size)):
                blend = np.zeros(len(values))
                blend[subset] = np.linalg.solve(loss[np.ix_(subset, subset)], np.ones(size))
                if (blend >= 0).all():
                    blends.append(blend / blend.sum())
        best = min(blends, key=lambda blend: blend @ loss @ blend)
        return dot(best, values), math.sqrt(best @ covariance @ best)
