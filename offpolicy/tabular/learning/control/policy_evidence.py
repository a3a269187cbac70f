"""The transitions in a buffer as a model, which values a policy and says how sure that is."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from offpolicy.arrays import Floats, Ints, divide, sum_by
from offpolicy.compiled import compiled
from offpolicy.tabular.experience.replay_buffer import ReplayBuffer
from offpolicy.tabular.experience.steps import ENDED, UNKNOWN, Steps
from offpolicy.tabular.experience.transitions import count_transitions
from offpolicy.tabular.learning.control.logger import Logger
from offpolicy.tabular.models.dynamics import Dynamics, chain_of, sealed
from offpolicy.tabular.planning.linear import LinearSolver

# Sums over a pair's steps, of weight w and sample weight s, whose targets miss Q by δ.
_W, _WW, _WWDD, _S, _SD = range(5)


@dataclass(frozen=True)
class PolicyEvidence:
    """What a log says about each pair, if a policy is followed after it.

    Attributes:
        value: Q.
        variance: That of one return, through the rewards and transitions on its way.
        ess: The effective number of visits.
        unexplored: The discounted chance of reaching a state that was never acted in.
        stake: The range of the values that such a state could have.
        outcomes: The least and the greatest r + γV(s′) in the log.
        insight: By state, what the logger gains by knowing more than the state.
    """

    value: Floats
    variance: Floats
    ess: Floats
    unexplored: Floats
    stake: float
    outcomes: tuple[float, float]
    insight: Floats


@dataclass(frozen=True)
class LogModel:
    """Steps count by their sample weight over their propensity, as if actions were drawn blindly.

    Attributes:
        moves: P(s′ | s, a). After the states come one for all the unexplored, and the end.
        guess: The value given to the unexplored: the log's mean reward for its usual time.
        longest: The steps of the longest episode.
    """

    buffer: ReplayBuffer
    logger: Logger
    gamma: float
    moves: sparse.csr_array
    dynamics: Dynamics
    to_unexplored: Floats
    guess: float
    stake: float
    longest: int

    @classmethod
    def of(cls, buffer: ReplayBuffer, logger: Logger, gamma: float) -> "LogModel":
        pairs, unexplored = len(logger.state), len(logger.visits)
        pair, after, weight, earned = count_transitions(
            buffer, by_propensity=bool(logger.varies.any())
        )
        # A cut step of a pair that never goes on leads to the unexplored.
        after[after < 0] += unexplored - UNKNOWN
        mass, first = sum_by(pair, weight, pairs), pair.searchsorted(np.arange(pairs + 1))
        moves = sparse.csr_array((weight / mass[pair], after, first), (pairs, unexplored + 2))
        extremes, totals = np.split(np.array(list(buffer.map(_outline))), 2, axis=1)
        (negated, high, longest), (size, total, endings) = extremes.max(axis=0), totals.sum(axis=0)
        horizon = longest if gamma == 1 else 1 / (1 - gamma)
        usual = 1 / max(1 - gamma * (1 - endings / size), 1 / horizon)
        layout = np.append(buffer.first_pair, pairs), moves.indptr, moves.indices
        first_pair, first_outcome, successor = (part.astype(np.uint32) for part in layout)
        reward = sum_by(pair, earned, pairs) / mass
        dynamics = sealed(Dynamics(first_pair, first_outcome, successor, moves.data, reward))
        to_unexplored = moves[:, [unexplored]].toarray().ravel()
        guess, stake = total / size * usual, (high + negated) * horizon
        return cls(
            buffer, logger, gamma, moves, dynamics, to_unexplored, guess, stake, int(longest)
        )

    def action_values(self, policy: Floats, bonus: Floats | float = 0.0) -> Floats:
        """Q, if each pair that the policy takes later earns a `bonus` as well."""
        reward = self.dynamics.reward + self.gamma * self.guess * self.to_unexplored
        return self._to_go(policy, reward + bonus, self.gamma) - bonus

    def evidence(self, chosen: Floats, insight: Floats) -> PolicyEvidence:
        """For the policy that takes the `chosen` pairs, and else has the logger's `insight`."""
        logger, policy = self.logger, self.logger.unless(chosen)
        insight = insight * (logger.total(chosen) == 0)
        value = self.action_values(policy, insight[logger.state])
        ahead = self.gamma * np.append(logger.total(policy * value) + insight, self.guess)
        ranges, varies = [], bool(logger.varies.any())

        def add(steps: Steps, sums: Floats) -> None:
            ranges.append(_add_residuals(steps, varies, logger.state, value, ahead, sums))

        sums = self.buffer.summed(add, 5)
        return PolicyEvidence(
            value,
            self._to_go(policy, divide(sums[:, _WWDD], sums[:, _WW]), self.gamma**2),
            divide(sums[:, _W] ** 2, sums[:, _WW]),
            self._to_go(policy, self.gamma * self.to_unexplored, self.gamma),
            self.stake,
            (min(low for low, _ in ranges), max(high for _, high in ranges)),
            logger.varies * divide(logger.total(sums[:, _SD]), logger.total(sums[:, _S])),
        )

    def foretold(self, policy: Floats, change: Floats, steps: int) -> Floats:
        """What backups of so many steps will yet add to states' values, after this `change`.

        That is Σⱼ (γP)ʲᵏ · change for j ≥ 1. Its slow part is (γP)ᵏ (I − γP)⁻¹ · change / k.
        """
        ahead = self._to_go(policy, change[self.logger.state], self.gamma)
        for _ in range(steps):
            by_state = np.append(self.logger.total(policy * ahead), [0.0, 0.0])
            ahead = self.gamma * (self.moves @ by_state)
        return self.logger.total(policy * ahead) / steps

    def _to_go(self, policy: Floats, amount: Floats, discount: float) -> Floats:
        """For each pair, the expected discounted sum of an `amount` for each pair on the way."""
        if not amount.any():
            return amount
        by_state = np.append(self.logger.total(policy * amount), [0.0, 0.0])
        chain = chain_of(self.dynamics, policy)._replace(reward=by_state)
        values = LinearSolver(discount).values(chain, np.zeros(len(by_state)))
        to_go: Floats = amount + discount * (self.moves @ values)
        return to_go


def _outline(steps: Steps) -> list[float]:
    """Minus the least reward, the greatest, the most steps; and the steps, rewards and endings."""
    lengths, rewards = np.diff(steps.bounds), np.add.reduceat(steps.reward, steps.bounds[:-1])
    counts = steps.sample_weight if len(steps.sample_weight) else 1.0
    extremes = [-steps.reward.min(initial=0), steps.reward.max(initial=0), lengths.max()]
    return extremes + [np.sum(counts * x) for x in (lengths, rewards, steps.tail == ENDED)]


@compiled
def _add_residuals(
    steps: Steps, by_propensity: bool, state: Ints, value: Floats, ahead: Floats, sums: Floats
) -> tuple[float, float]:
    """Add each step's δ = r + `ahead`(s′) − Q(s, a) to the sums. Returns the targets' range."""
    code, reward, propensity, bounds, tail, sample_weight = steps
    low, high = np.inf, -np.inf
    for episode in range(len(tail)):
        stop, kept = bounds[episode + 1], sample_weight[episode] if len(sample_weight) else 1.0
        for t in range(bounds[episode], stop):
            after = state[code[t + 1]] if t + 1 < stop else tail[episode]
            pair, target = code[t], reward[t] + (ahead[after] if after >= 0 else 0.0)
            if after == UNKNOWN:
                # The best that is known of what follows the step is the state that it is in.
                target = reward[t] + ahead[state[pair]]
            miss, weight = target - value[pair], kept / propensity[t] if by_propensity else kept
            sums[pair, _W] += weight
            sums[pair, _WW] += weight**2
            sums[pair, _WWDD] += (weight * miss) ** 2
            if after != UNKNOWN:
                sums[pair, _S] += kept
                sums[pair, _SD] += kept * miss
            low, high = min(low, target), max(high, target)
    return low, high
