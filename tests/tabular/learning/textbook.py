"""Plain loops of the pseudocode in Sutton & Barto, and small random logs to run them on."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import polars as pl
from hypothesis import strategies as st


class Step(NamedTuple):
    state: object
    action: int
    reward: float
    propensity: float = 1.0
    target: float = 1.0


class Episode(NamedTuple):
    """`after` is the logged state that followed a cut."""

    steps: list
    cut: bool = False
    after: object = None


def episodes(cuts=False, longest=7):
    states = st.integers(0, 3)
    rewards = st.integers(-300, 300).map(lambda cents: cents / 100 + 0.00137)
    chances = st.sampled_from([0.4, 0.5, 0.8]), st.sampled_from([0.0, 0.3, 0.5, 0.6])
    steps = st.lists(
        st.builds(Step, states, st.integers(0, 1), rewards, *chances), min_size=1, max_size=longest
    )
    ended = steps.map(Episode)
    cut = st.builds(Episode, steps, st.just(True), st.none() | st.integers(0, 4))
    rest = st.lists(ended | cut if cuts else ended, min_size=1, max_size=8)
    return st.builds(lambda first, others: [first, *others], ended, rest)


def frame(log):
    rows = []
    for number, (steps, cut, after) in enumerate(log):
        following = [step.state for step in steps[1:]] + [after]
        for t, step in enumerate(steps):
            rows.append((-number, t, *step, t == len(steps) - 1 and not cut, following[t]))
    names = ["episode", "step", *Step._fields, "terminated", "next_state"]
    return pl.DataFrame(rows, names, orient="row", infer_schema_length=None)


def found(table, column="value"):
    """A column by key, without its nulls."""
    keys = table.select("state", "action").rows() if "action" in table.columns else table["state"]
    return {key: value for key, value in zip(keys, table[column], strict=True) if value is not None}


def key_of(step, of):
    return step.state if of == "state" else (step.state, step.action)


def ratio(step, off):
    return step.target / step.propensity if off else 1.0


def visits_of(log, of, gamma, every, off):
    """(episode, key, G, W, μ) for each visit that counts, in time order."""
    for number, (steps, cut, _) in enumerate(log):
        keys = [key_of(step, of) for step in steps]
        for t, key in enumerate(keys):
            if not cut and (every or key not in keys[:t]):
                total = sum(gamma**k * step.reward for k, step in enumerate(steps[t:]))
                weight = math.prod(ratio(step, off) for step in steps[t + (of == "action") :])
                yield number, key, total, weight, steps[t].propensity


def monte_carlo(log, of, gamma, every, off, ordinary, inverse=False):
    """By key: the value, its standard error over episodes, and the ESS.

    With `inverse`, each visit counts by 1 / μ of its own action.
    """
    sums = defaultdict(lambda: defaultdict(lambda: [0.0, 0.0, 0]))
    for number, key, total, weight, chance in visits_of(log, of, gamma, every, off):
        own, count = sums[key][number], 1 / chance if inverse else 1
        own[:] = own[0] + count * weight * total, own[1] + count * weight, own[2] + count
    values, errors, sizes = {}, {}, {}
    for key, by_episode in sums.items():
        weights = [own[1] for own in by_episode.values()]
        sizes[key] = sum(weights) ** 2 / sum(w * w for w in weights) if any(weights) else 0.0
        if any(weights):
            parts = [(a, n if ordinary else w) for a, w, n in by_episode.values() if w or ordinary]
            mass = sum(b for _, b in parts)
            values[key] = sum(a for a, _ in parts) / mass
            squares = sum((a - values[key] * b) ** 2 for a, b in parts)
            if len(parts) > 1:
                errors[key] = math.sqrt(squares * len(parts) / (len(parts) - 1)) / mass
    return values, errors, sizes


def constant_alpha(log, of, gamma, every, alpha):
    values = defaultdict(float)
    for _, key, total, *_ in visits_of(log, of, gamma, every, False):
        values[key] += alpha * (total - values[key])
    return dict(values)


def _chain(log, episode, of, off, values):
    """The steps that can be learned from, their ratios, and the value after each."""
    steps, cut, after = episode
    keys, ratios = [key_of(step, of) for step in steps], [ratio(step, off) for step in steps]
    ratios = ratios if of == "state" else [*ratios[1:], 1.0]

    def value_at(t):
        if t < len(steps):
            return values[keys[t]]
        if not cut or of == "state":
            return values[after] if cut else 0.0
        there = [step for other in log for step in other.steps if step.state == after]
        mass = sum(ratio(step, off) for step in there)
        return mass and sum(ratio(s, off) * values[after, s.action] for s in there) / mass

    return keys[: len(keys) - (cut and after is None)], ratios, value_at


def n_step(log, of, gamma, off, alpha, n):
    values, informed = defaultdict(float), set()
    for episode in log:
        keys, ratios, value_at = _chain(log, episode, of, off, values)
        for t, key in enumerate(keys):
            end = min(t + n, len(keys))
            total = sum(gamma ** (k - t) * episode.steps[k].reward for k in range(t, end))
            weight = math.prod(ratios[t:end])
            values[key] += (
                alpha * weight * (total + gamma ** (end - t) * value_at(end) - values[key])
            )
            informed |= {key} if weight else set()
    return {key: values[key] for key in informed}


def td_lambda(log, of, gamma, off, alpha, decay, replacing=False, offline=False):
    values, informed = defaultdict(float), set()
    for episode in log:
        keys, ratios, value_at = _chain(log, episode, of, off, values)
        traces, pending = defaultdict(float), defaultdict(float)
        for t, key in enumerate(keys):
            error = episode.steps[t].reward + gamma * value_at(t + 1) - values[key]
            for other in traces:
                traces[other] *= gamma * decay
            traces[key] = 1.0 if replacing else traces[key] + 1
            for other in traces:
                traces[other] *= ratios[t]
                (pending if offline else values)[other] += alpha * error * traces[other]
            informed |= {key} if ratios[t] else set()
        for key, change in pending.items():
            values[key] += change
    return {key: values[key] for key in informed}


def batch_td(log, gamma, sweeps=300):
    values = defaultdict(float)
    counts = Counter(step.state for episode in log for step in episode.steps)
    for _ in range(sweeps):
        errors = defaultdict(float)
        for steps, _, after in log:
            for step, following in zip(steps, [*(s.state for s in steps[1:]), after], strict=True):
                errors[step.state] += step.reward + gamma * values[following] - values[step.state]
        for state, error in errors.items():
            values[state] += error / counts[state]
    return {state: values[state] for state in counts}


def td_control(log, method, gamma, alpha, epsilon, passes):
    values = {key_of(step, "action"): 0.0 for episode in log for step in episode.steps}
    for steps, cut, after in log * passes:
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            state = following.state if following else after
            there = [value for (own, _), value in values.items() if own == state] or [0.0]
            ahead = (1 - epsilon) * max(there) + epsilon * sum(there) / len(there)
            if method == "sarsa" and following:
                ahead = values[key_of(following, "action")]
            key = key_of(step, "action")
            values[key] += alpha * (
                step.reward + gamma * ahead * bool(following or cut) - values[key]
            )
    return values


def learn_backwards(values, weights, steps, gamma):
    """One episode of off-policy Monte Carlo control."""
    total, weight = 0.0, 1.0
    for step in reversed(steps):
        total, key = gamma * total + step.reward, key_of(step, "action")
        weights[key] += weight
        values[key] = values.get(key, 0.0) + weight / weights[key] * (total - values.get(key, 0.0))
        if key != max(sorted(k for k in values if k[0] == step.state), key=values.get):
            return
        weight /= step.propensity
