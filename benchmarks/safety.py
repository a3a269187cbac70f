"""Whether what is learned from a log can be trusted, on problems whose values are known exactly.

python -m benchmarks.safety [learners] [safe] [bounds] [--seed N]
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.timing import print_table
from offpolicy.arrays import Floats, Ints

UNCHECKED = "plain greedy"
METHODS = (
    "mc",
    "q-learning",
    "model",
    "expected-sarsa",
    "sarsa",
    "mc-incremental",
    "safe",
    UNCHECKED,
)
PROBLEMS, LOGS_WITHOUT_LIFT, LOGS_FOR_BOUNDS = 20, 400, 200
Generator = np.random.Generator


@dataclass(frozen=True)
class Process:
    """A decision process as dense arrays, with its logger.

    Attributes:
        moves: P(s′ | s, a). What a row lacks of 1 is the chance that the episode ends.
        noise: The deviation of a reward, or None if rewards are clicks.
        cut: Episodes are cut off at a random step up to this one.
    """

    reward: Floats
    moves: Floats
    start: Floats
    logger: Floats
    episodes: int
    noise: float | None
    gamma: float = 1.0
    cut: int | None = None

    def values(self, policy: Floats) -> Floats:
        chain = np.einsum("sa,sat->st", policy, self.moves)
        earned = (policy * self.reward).sum(1)
        return np.linalg.solve(np.eye(len(chain)) - self.gamma * chain, earned)

    def best(self) -> Floats:
        policy = self.logger
        for _ in range(30):
            worth = self.reward + self.gamma * self.moves @ self.values(policy)
            policy = np.eye(worth.shape[1])[worth.argmax(1)]
        return policy

    def lift(self, policy: Floats) -> float:
        return float(self.start @ (self.values(policy) - self.values(self.logger)))

    def dense(self, learned: pl.DataFrame | None) -> Floats:
        """A learned policy, which follows the logger in the states that it lacks."""
        policy = self.logger.copy()
        if learned is not None:
            state, action = learned["state"].to_numpy(), learned["action"].to_numpy()
            policy[state] = 0.0
            policy[state, action] = learned["probability"].to_numpy()
        return policy

    def log(self, rng: Generator) -> pl.DataFrame:
        episode, states = np.arange(self.episodes), len(self.start)
        state = rng.choice(states, self.episodes, p=self.start)
        stop = rng.integers(self.cut, size=self.episodes) if self.cut else np.full(len(state), -1)
        parts: list[pl.DataFrame] = []
        while len(episode):
            action = _drawn(rng, self.logger[state])
            mean, after = self.reward[state, action], np.full(len(state), states)
            if self.moves.any():
                after = _drawn(rng, self.moves[state, action])
            clicks = self.noise is None
            reward = rng.random(len(mean)) < mean if clicks else rng.normal(mean, self.noise or 0)
            rows = {"episode": episode, "step": len(parts), "state": state, "action": action}
            rows |= {"reward": reward * 1.0, "propensity": self.logger[state, action]}
            rows |= {"terminated": after == states, "next_state": after}
            parts.append(pl.DataFrame(rows))
            going = (after < states) & (stop[episode] != len(parts) - 1)
            episode, state = episode[going], after[going]
        return pl.concat(parts).sort("episode", "step")


def _drawn(rng: Generator, chances: Floats) -> Ints:
    return (chances.cumsum(1) < rng.random((len(chances), 1))).sum(1)


def random_process(
    rng: Generator, reward: Floats, going_on: float, episodes: int, noise: float | None, **rest
) -> Process:
    """Unevenly visited states, and an ε-greedy logger that knows the values more or less."""
    states, actions = reward.shape
    moves = np.zeros((states, actions, states))
    for row in moves.reshape(-1, states):
        row[rng.choice(states, 3, replace=False)] = going_on * rng.dirichlet(np.ones(3))
    start, uniform = rng.dirichlet(np.ones(states)), np.full(reward.shape, 1 / actions)
    blind = Process(reward, moves, start, uniform, episodes, noise, **rest)
    worth = reward + blind.gamma * moves @ blind.values(blind.best())
    believed = worth + rng.normal(0, rng.uniform(0, 1) * reward.std(), reward.shape)
    epsilon = rng.uniform(0.05, 0.5)
    logger = epsilon * uniform + (1 - epsilon) * np.eye(actions)[believed.argmax(1)]
    return Process(reward, moves, start, logger, episodes, noise, **rest)


def thin(rng: Generator, going_on: float) -> Process:
    episodes = round(rng.integers(2000, 20_000) * (1 - going_on))
    return random_process(rng, rng.normal(0, 0.3, (100, 6)), going_on, episodes, 1.0)


def uninformed(rng: Generator) -> Process:
    """Thin counts under a uniform logger, which is hard to lose to: caution only costs here."""
    process = thin(rng, 0.0)
    return replace(process, logger=np.full_like(process.logger, 1 / process.logger.shape[1]))


def rare_clicks(rng: Generator, going_on: float) -> Process:
    episodes = round(rng.integers(20_000, 100_000) * (1 - going_on))
    return random_process(rng, rng.uniform(0.002, 0.03, (30, 6)), going_on, episodes, None)


def cut_costs(rng: Generator, cut: int) -> Process:
    """Nothing ever ends, and many states are reached only at a cut."""
    costs = -rng.uniform(1, 3, (150, 3))
    episodes = round(rng.integers(2000, 20_000) * 2 / (cut + 1))
    return random_process(rng, costs, 1.0, episodes, 0.5, gamma=0.9, cut=cut)


def wear(rng: Generator) -> Process:
    """A machine wears until it is serviced, so the worst states are the ones least seen."""
    level, moves = np.arange(40), np.zeros((40, 2, 40))
    moves[level, 0, np.minimum(level + 1, 39)] = moves[level, 1, 0] = 1.0
    slopes, service = rng.uniform(0.1, 0.6, 2), rng.uniform(0.3, 0.7)
    costs = -(np.array([1, rng.uniform(2, 6)]) + np.outer(level, slopes))
    logger = np.tile([1 - service, service], (40, 1))
    return Process(costs, moves, np.eye(40)[0], logger, 2000, 0.1, gamma=0.95, cut=20)


KINDS: dict[str, Callable[[Generator], Process]] = {
    "Thin counts, bandit": partial(thin, going_on=0.0),
    "Thin counts, 5 steps": partial(thin, going_on=0.8),
    "Rare clicks, bandit": partial(rare_clicks, going_on=0.0),
    "Rare clicks, 5 steps": partial(rare_clicks, going_on=0.8),
    "Costs, cut after 1 step": partial(cut_costs, cut=1),
    "Costs, cut within 10 steps": partial(cut_costs, cut=10),
    "Wear, cut within 20 steps": wear,
    "Thin counts, uniform logger": uninformed,
}


def learned_by(method: str, log: pl.DataFrame, gamma: float) -> pl.DataFrame | None:
    if method == UNCHECKED:
        return op.policies.greedy(op.learn(log, method="q-learning", gamma=gamma))
    return op.learn(log, method=method, gamma=gamma).policy


def closed_gaps(process: Process, rng: Generator, methods: tuple[str, ...]) -> list[float]:
    """For each method, the share that it closes of the gap from the logger to the best."""
    log, gap = process.log(rng), process.lift(process.best())
    learned = (learned_by(method, log, process.gamma) for method in methods)
    return [process.lift(process.dense(policy)) / gap for policy in learned]


def learner_rows(rng: Generator) -> Iterator[tuple[object, ...]]:
    for name, draw in KINDS.items():
        gaps = np.array([closed_gaps(draw(rng), rng, METHODS) for _ in range(PROBLEMS)])
        yield name, *(f"{(own < -1e-9).sum()} ({round(100 * own.mean())}%)" for own in gaps.T)


def without_lift(rng: Generator, kind: str) -> pl.DataFrame:
    """A log in which no action matters."""
    if kind == "5 steps":
        process = random_process(rng, np.full((10, 3), 0.3), 0.8, 1000, None)
        return process.log(rng)
    rows = np.arange(5000)
    own = rows < (500 if kind == "Rare states" else 0)
    state = np.where(own, 5 + rows, rng.integers(5, size=len(rows)))
    chance = np.where(own, 0.6, 0.01 if kind == "Rare clicks" else 0.1)
    columns = {"episode": rows, "state": state, "action": rng.integers(4, size=len(rows))}
    return pl.DataFrame(columns | {"propensity": 0.25, "reward": rng.random(len(rows)) < chance})


def safe_rows(rng: Generator) -> Iterator[tuple[object, ...]]:
    for kind in ("Clicks", "Rare clicks", "Rare states", "5 steps"):
        logs = (without_lift(rng, kind) for _ in range(LOGS_WITHOUT_LIFT))
        passed = sum(op.learn(log, method="safe").policy is not None for log in logs)
        yield kind, LOGS_WITHOUT_LIFT, passed


def staying(rng: Generator) -> tuple[Process, Floats]:
    """The target stays longer than the logger, so its weights have no finite variance."""
    moves, logger = np.array([[[0.0], [1.0]]]), np.full((1, 2), 0.5)
    return Process(np.ones((1, 2)), moves, np.ones(1), logger, 2000, 0.0), np.array([[0.25, 0.75]])


def mixed(
    rng: Generator, clicks: bool, going_on: float, share: float, episodes: int
) -> tuple[Process, Floats]:
    reward = rng.uniform(0.002, 0.02, (10, 3)) if clicks else rng.normal(size=(10, 3))
    process = random_process(rng, reward, going_on, episodes, None if clicks else 1.0)
    other = np.eye(3)[rng.integers(3, size=10)]
    return process, (1 - share) * process.logger + share * other


BOUNDED: dict[str, Callable[[Generator], tuple[Process, Floats]]] = {
    "The logger, 5 steps": lambda rng: mixed(rng, False, 0.8, 0.0, 500),
    "The logger, rare clicks": lambda rng: mixed(rng, True, 0.0, 0.0, 2000),
    "Another policy, rare clicks": lambda rng: mixed(rng, True, 0.0, 0.5, 10_000),
    "A near policy, 5 steps": lambda rng: mixed(rng, False, 0.8, 0.1, 2000),
    "A far policy, 5 steps": lambda rng: mixed(rng, False, 0.8, 0.5, 5000),
    "Weights of infinite variance": staying,
}


def covered(process: Process, target: Floats, rng: Generator, **options: str) -> pl.Series:
    """For each state, whether the bounds hold its value; null if they are withheld."""
    state, action = np.indices(target.shape).reshape(2, -1)
    table = pl.DataFrame({"state": state, "action": action, "probability": target.ravel()})
    policy = None if np.array_equal(target, process.logger) else table
    found = op.values(process.log(rng), policy, **options).values
    truth = pl.Series(process.values(target)[found["state"].to_numpy()])
    return (found["lower"] <= truth) & (truth <= found["upper"])


def bound_rows(rng: Generator) -> Iterator[tuple[object, ...]]:
    for name, draw in BOUNDED.items():
        cells = []
        for visit in ("first", "every"):
            held = pl.concat(covered(*draw(rng), rng, visit=visit) for _ in range(LOGS_FOR_BOUNDS))
            cells += [f"{held.is_not_null().mean():.0%}", f"{held.mean():.1%}"]
        yield name, *cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["learners", "safe", "bounds"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tables = {
        "learners": ([f"Worse, of {PROBLEMS} (gap closed)", *METHODS], learner_rows),
        "safe": (["No action matters", "Logs", "Passed"], safe_rows),
        "bounds": (["Values of", "Given", "Covered", "Given, every visit", "Covered"], bound_rows),
    }
    for part in arguments.parts:
        header, rows = tables[part]
        print_table(header, rows(np.random.default_rng(arguments.seed)))


if __name__ == "__main__":
    main()
