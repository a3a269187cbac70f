"""The estimators as plain loops over episodes, written from their definitions.

An episode is a list of rows. A row has `reward`, `target` and `propensity`, and may have
`sample_weight`, `q_hat` and `v_hat`.
"""

import math
from itertools import accumulate
from operator import mul

from scipy.stats import beta


def episodes_of(log):
    episodes = {}
    for row in sorted(log.to_dicts(), key=lambda row: row["step"]):
        episodes.setdefault(row["episode"], []).append(row)
    return list(episodes.values())


def returns(episode, gamma):
    """The return from each step."""
    return [
        sum(gamma**k * row["reward"] for k, row in enumerate(episode[t:]))
        for t in range(len(episode))
    ]


def ratios(episode):
    return [row["target"] / row["propensity"] for row in episode]


def count(episode):
    return episode[0].get("sample_weight", 1.0)


def weights(episode):
    return [count(episode) * weight for weight in accumulate(ratios(episode), mul)]


def rewards(episode, gamma):
    return [gamma**t * row["reward"] for t, row in enumerate(episode)]


def errors(episode, gamma):
    following = [row["v_hat"] for row in episode[1:]] + [0.0]
    return [
        gamma**t * (row["reward"] + gamma * v - row["q_hat"])
        for t, (row, v) in enumerate(zip(episode, following, strict=True))
    ]


def per_episode_terms(episodes, gamma, estimator):
    def term(episode):
        w = weights(episode)
        if estimator == "ois":
            return w[-1] * returns(episode, gamma)[0]
        if estimator == "pdis":
            return sum(map(mul, w, rewards(episode, gamma)))
        return count(episode) * episode[0]["v_hat"] + sum(map(mul, w, errors(episode, gamma)))

    return [term(episode) for episode in episodes]


def wis(episodes, gamma):
    """The estimate and each episode's influence on it."""
    final = [weights(episode)[-1] for episode in episodes]
    earned = [returns(episode, gamma)[0] for episode in episodes]
    if not (total := sum(final)):
        return None, None
    value = sum(map(mul, final, earned)) / total
    return value, [w * (g - value) / total for w, g in zip(final, earned, strict=True)]


def stepwise(episodes, gamma, robust=False):
    """`wpdis` or `wdr` and each episode's influence; a step without weight adds nothing."""
    value, influence = 0.0, [0.0] * len(episodes)
    all_weights = [weights(episode) for episode in episodes]
    all_terms = [(errors if robust else rewards)(episode, gamma) for episode in episodes]
    for t in range(max(map(len, episodes))):
        w = [own[min(t, len(own) - 1)] for own in all_weights]
        d = [own[t] if t < len(own) else 0.0 for own in all_terms]
        if total := sum(w):
            mean = sum(map(mul, w, d)) / total
            value += mean
            influence = [
                phi + wi * (di - mean) / total for phi, wi, di in zip(influence, w, d, strict=True)
            ]
    if robust:
        n = sum(map(count, episodes))
        start = sum(count(e) * e[0]["v_hat"] for e in episodes) / n
        value += start
        influence = [
            phi + count(e) * (e[0]["v_hat"] - start) / n
            for phi, e in zip(influence, episodes, strict=True)
        ]
    return value, influence


def estimate(episodes, gamma, estimator):
    if estimator == "wis":
        return wis(episodes, gamma)[0]
    if estimator in ("wpdis", "wdr"):
        return stepwise(episodes, gamma, robust=estimator == "wdr")[0]
    return sum(per_episode_terms(episodes, gamma, estimator)) / sum(map(count, episodes))


def norm(influence):
    return math.sqrt(sum(phi * phi for phi in influence))


def wis_interval(episodes, gamma, confidence=0.95):
    w = [weights(episode)[-1] for episode in episodes]
    earned = [returns(episode, gamma)[0] for episode in episodes]
    value, influence = wis(episodes, gamma)
    n, mean_weight = len(w), sum(w) / len(w)
    h = sum(x**3 for x in w) / (sum(w) * sum(x * x for x in w))
    z = (mean_weight - 1) / math.sqrt(sum((x - mean_weight) ** 2 for x in w) / (n - 1) / n)
    miss = max(0, 1 - mean_weight) if z < -3 or h > 0.01 else 0
    low, high = min(*earned, value), max(*earned, value)
    span, position = high - low, (value - low) / (high - low)

    def upper(y):
        m = (y + h) / (1 + h)
        s2 = ((norm(influence) / span) ** 2 + h * (m - y) ** 2 + h**2 * (1 - m) ** 2) / (1 + h) ** 2
        k = m * (1 - m) / s2
        q = beta.ppf((1 + confidence) / 2, m * k, (1 - m) * k)
        return q + miss * (1 - q)

    return high - span * upper(1 - position), low + span * upper(position)
