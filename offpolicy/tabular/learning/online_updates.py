"""The online updates of prediction (Sutton & Barto, chapters 5 to 7 and 12).

Action values are state values over pairs, with each step weighted by the next step's ratio. A
table keeps all that an update touches in one row, and so in one cache line.
"""

import math
from typing import NamedTuple

import numpy as np

from offpolicy.arrays import Floats, Ints
from offpolicy.compiled import Function, compiled
from offpolicy.tabular.experience.steps import UNKNOWN, Steps
from offpolicy.tabular.learning.step_sizes import StepSize

# EVIDENCE is above 0 once an update has had weight. For Monte Carlo it is 1 / the ESS.
VALUE, VISITS, MARK, EVIDENCE, LOG_WEIGHT = range(5)

# Traces are stored relative to a common scale, which costs up to this factor in precision.
_WIDEST_SCALE = 1e4
_SPENT_TRACE = 1e-18
_TRACE, _SETTLED, _PENDING = range(3)


def new_table(pairs: int) -> Floats:
    """A row for each pair, with every value at 0."""
    return np.zeros((pairs, LOG_WEIGHT + 1))


def uncounted(function: Function) -> Function:
    """`compiled`, for a kernel that allocates nothing: counting references costs more than it."""
    return compiled(function, _nrt=False)


class UpdateRule(NamedTuple):
    """The settings of an update. Each method reads its own."""

    gamma: float
    size: StepSize
    every_visit: bool = False
    ordinary: bool = False
    n: int = 1
    lambda_: float = 0.0
    replacing: bool = False
    offline: bool = False


class Mixture(NamedTuple):
    """How action values make a state's value: its pairs, and the policy's share of each."""

    first_pair: Ints
    share: Floats


@compiled
def alpha_at(size: StepSize, visits: float) -> float:
    """The step size of a row's update number `visits`."""
    if size.constant:
        return size.constant
    alpha = size.delay / (size.delay + visits - 1)
    if not size.slow:
        return alpha
    return max(size.first * math.sqrt(alpha * math.sqrt(alpha)), 1 / visits)


@uncounted
def incremental_monte_carlo(
    table: Floats, steps: Steps, begin: int, end: int, rule: UpdateRule, _: Mixture
) -> None:
    """V ← V + α(G − V) at each visit in turn. `reward` holds G, and `factor` log W.

    Ordinary sampling moves toward WG. Weighted sampling keeps the mean weight C ← C + α(W − C)
    and moves by αW/C, which for α = 1/N is the rule of section 5.6.
    """
    for episode in range(begin, end):
        first, stop = steps.bounds[episode], steps.bounds[episode + 1]
        for t in range(first, stop):
            row, target = table[steps.code[t]], steps.reward[t]
            if math.isnan(target) or (row[MARK] and not rule.every_visit):
                continue
            row[MARK] = 1.0
            row[VISITS] += 1
            alpha = alpha_at(rule.size, row[VISITS])
            if len(steps.factor):
                share = share_of_weight(row, alpha, steps.factor[t])
                if rule.ordinary:
                    target *= math.exp(steps.factor[t])
                else:
                    alpha = share
            row[VALUE] += alpha * (target - row[VALUE])
        for t in range(first, stop):
            table[steps.code[t], MARK] = 0.0


@uncounted
def share_of_weight(row: Floats, alpha: float, log_weight: float) -> float:
    """αW/C, with C kept as a logarithm."""
    old = row[LOG_WEIGHT] + math.log1p(-alpha) if alpha < 1 else -math.inf
    new = log_weight + math.log(alpha)
    row[LOG_WEIGHT] = np.logaddexp(old, new)
    share = math.exp(new - row[LOG_WEIGHT]) if new > -math.inf else 0.0
    row[EVIDENCE] = (1 - share) ** 2 * row[EVIDENCE] + share**2
    return share


@uncounted
def n_step(
    table: Floats, steps: Steps, begin: int, end: int, rule: UpdateRule, mixture: Mixture
) -> None:
    """V(Sₜ) ← V(Sₜ) + α ρₜ⋯ρₜ₊ₙ₋₁ (Rₜ₊₁ + … + γⁿ V(Sₜ₊ₙ) − V(Sₜ)): equations 7.9 and 7.11."""
    code, reward, factor, bounds, tail, _ = steps
    for episode in range(begin, end):
        stop = bounds[episode + 1]
        last = stop - (tail[episode] == UNKNOWN)
        for t in range(bounds[episode], last):
            reach = min(t + rule.n, last)
            if reach < stop:
                target = table[code[reach], VALUE]
            else:
                target = _tail_value(table, tail[episode], mixture)
            for later in range(reach - 1, t - 1, -1):
                target = reward[later] + rule.gamma * target
            own = code[t]
            table[own, VISITS] += 1
            alpha = alpha_at(rule.size, table[own, VISITS])
            if len(factor):
                for later in range(t, reach):
                    alpha = alpha * factor[later] if factor[later] else 0.0
                if alpha:
                    table[own, EVIDENCE] = 1.0
                # The default step size is ours to keep from overshooting; the user's is obeyed.
                alpha = min(alpha, 1.0) if rule.size.slow else alpha
            table[own, VALUE] += alpha * (target - table[own, VALUE])


@compiled
def td_lambda(
    table: Floats, steps: Steps, begin: int, end: int, rule: UpdateRule, mixture: Mixture
) -> None:
    """z ← ρₜ(γλz + 1[Sₜ]), then V ← V + αδₜz: section 12.2, with ratios as in section 12.9.

    A step costs O(1). All traces decay through one `scale`, and `credit` sums δ · scale, so a row
    is owed trace · (credit − credit when it was last settled), and is paid when it is next read.

    Under the default step size, ratios must not make updates overshoot. So λ is lowered after a
    step whose γλρ is above 1, which leaves the fixed point as it is, and αz starts at 1 at most.
    """
    longest = np.max(steps.bounds[begin + 1 : end + 1] - steps.bounds[begin:end])
    active, slots = np.empty(longest + 1, np.int64), np.zeros((longest + 1, 3))
    _trace(table, steps, range(begin, end), rule, mixture, active, slots)


@uncounted
def _trace(
    table: Floats,
    steps: Steps,
    episodes: range,
    rule: UpdateRule,
    mixture: Mixture,
    active: Ints,
    slots: Floats,
) -> None:
    code, reward, factor, bounds, tail, _ = steps
    for episode in episodes:
        stop, count, live, scale, credit = bounds[episode + 1], 0, 0, 1.0, 0.0
        decay = rule.gamma * rule.lambda_
        for t in range(bounds[episode], stop - (tail[episode] == UNKNOWN)):
            own, ratio = code[t], factor[t] if len(factor) else 1.0
            if t + 1 < stop:
                _settle(table, code[t + 1], slots, credit, rule)
                after = table[code[t + 1], VALUE]
            else:
                if tail[episode] >= 0:
                    for slot in range(1, live + 1):
                        _settle(table, active[slot], slots, credit, rule)
                after = _tail_value(table, tail[episode], mixture)
            scale *= decay * ratio
            decay = min(rule.gamma * rule.lambda_, 1 / ratio if rule.size.slow else math.inf)
            if not 1 / _WIDEST_SCALE < scale < _WIDEST_SCALE:
                live = _rescale(table, active, slots, live, credit, scale, rule)
                scale, credit = 1.0, 0.0
            _settle(table, own, slots, credit, rule)
            slot = int(table[own, MARK])
            if not 0 < slot <= live:
                live, count = _admit(table, active, slots, own, live, count, credit)
                slot = live
            table[own, VISITS] += 1
            if len(factor) and ratio:
                table[own, EVIDENCE] = 1.0
            trace = ratio / scale + (0.0 if rule.replacing else slots[slot, _TRACE])
            if len(factor) and rule.size.slow:
                trace = min(trace, 1 / (scale * alpha_at(rule.size, table[own, VISITS])))
            slots[slot, _TRACE] = trace
            credit += scale * (reward[t] + rule.gamma * after - table[own, VALUE])
        _close(table, active, slots, count, credit, rule)


@uncounted
def _close(
    table: Floats, active: Ints, slots: Floats, count: int, credit: float, rule: UpdateRule
) -> None:
    """At the end of an episode, pay every row and free its slot."""
    for slot in range(1, count + 1):
        own = active[slot]
        _settle(table, own, slots, credit, rule)
        if rule.offline:
            table[own, VALUE] += alpha_at(rule.size, table[own, VISITS]) * slots[slot, _PENDING]
        table[own, MARK] = 0.0


@uncounted
def _settle(table: Floats, own: int, slots: Floats, credit: float, rule: UpdateRule) -> None:
    """Pay a row what its trace has earned. Its MARK is its slot, and slot 0 earns nothing."""
    slot = int(table[own, MARK])
    owed = slots[slot, _TRACE] * (credit - slots[slot, _SETTLED])
    slots[slot, _SETTLED] = credit
    if rule.offline:
        slots[slot, _PENDING] += owed
    elif slot:
        table[own, VALUE] += alpha_at(rule.size, table[own, VISITS]) * owed


@uncounted
def _admit(
    table: Floats, active: Ints, slots: Floats, own: int, live: int, count: int, credit: float
) -> tuple[int, int]:
    """Give a row a live trace. Slots 1 to `live` have one, and those up to `count` had one."""
    slot = int(table[own, MARK])
    if not slot:
        count += 1
        slot, active[count], table[own, MARK], slots[count, _PENDING] = count, own, count, 0.0
    slots[slot, _TRACE], slots[slot, _SETTLED] = 0.0, credit
    if slot != live + 1:
        _swap(table, active, slots, slot, live + 1)
    return live + 1, count


@uncounted
def _rescale(
    table: Floats,
    active: Ints,
    slots: Floats,
    live: int,
    credit: float,
    scale: float,
    rule: UpdateRule,
) -> int:
    """Settle the live traces, fold the scale into them, and retire those that are spent."""
    for slot in range(live, 0, -1):
        _settle(table, active[slot], slots, credit, rule)
        slots[slot, _TRACE] *= scale
        slots[slot, _SETTLED] = 0.0
        if slots[slot, _TRACE] < _SPENT_TRACE:
            slots[slot, _TRACE] = 0.0
            _swap(table, active, slots, slot, live)
            live -= 1
    return live


@uncounted
def _swap(table: Floats, active: Ints, slots: Floats, one: int, other: int) -> None:
    active[one], active[other] = active[other], active[one]
    table[active[one], MARK], table[active[other], MARK] = one, other
    for field in range(3):
        slots[one, field], slots[other, field] = slots[other, field], slots[one, field]


@uncounted
def _tail_value(table: Floats, state: int, mixture: Mixture) -> float:
    """The value of what follows an episode's last step."""
    if state < 0:
        return 0.0
    if not len(mixture.first_pair):
        return table[state, VALUE]  # type: ignore[no-any-return]
    total = 0.0
    for pair in range(mixture.first_pair[state], mixture.first_pair[state + 1]):
        total += mixture.share[pair] * table[pair, VALUE]
    return total
