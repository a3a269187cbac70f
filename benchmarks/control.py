"""How good the learned policies are, by exact values: python -m benchmarks.control [gap | safe]"""

import sys
from collections.abc import Iterator

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.timing import print_table

STEPS, PROBLEMS, RUNS = 500_000, range(200, 205), 100
METHODS = ("mc", "q-learning", "model", "expected-sarsa", "sarsa", "mc-incremental")
# The chance that a step ends the episode, γ, and the step at which episodes are cut off.
KINDS = {"short": (0.1, 1.0, None), "long": (0.02, 0.95, None), "endless": (0.0, 0.9, 50)}


def random_model(seed: int, ending: float, gamma: float, spread: float = 1.0) -> op.Model:
    """20 states and 4 actions, each with 3 successors and a noisy reward of mean size `spread`."""
    rng, rows = np.random.default_rng(seed), []
    for state in range(20):
        for action in range(4):
            successors = [*rng.choice(20, 3, replace=False).tolist(), None]
            chances = [*rng.dirichlet(np.ones(3)) * (1 - ending), ending]
            mean = spread * rng.normal()
            rows += [
                (state, action, successor, chance / 2, mean + noise)
                for successor, chance in zip(successors, chances, strict=True)
                for noise in (-1.0, 1.0)
            ]
    names = ["state", "action", "next_state", "probability", "reward"]
    return op.Model(pl.DataFrame(rows, names, orient="row"), gamma=gamma)


def value_of(model: op.Model, learned: pl.DataFrame, logger: pl.DataFrame) -> float:
    """The exact value of a learned policy, which follows the logger in the states that it lacks."""
    policy = pl.concat([learned.drop("trained_on"), logger.join(learned, "state", how="anti")])
    return op.solve(model, policy=policy).start_value


def closed_gaps(kind: str, seed: int, methods: tuple[str, ...]) -> list[float]:
    """For each method, the share that it closes of the gap from a uniform logger to the best."""
    ending, gamma, cap = KINDS[kind]
    model, episodes = random_model(seed, ending, gamma), round(STEPS / (cap or 1 / ending))
    log = op.simulate(model, episodes=episodes, seed=seed, max_steps=cap)
    policies = [op.learn(log, method=method, gamma=gamma).policy for method in methods]
    best, logger, *learned = (
        op.solve(model, policy=policy).start_value for policy in (None, "uniform", *policies)
    )
    return [(value - logger) / (best - logger) for value in learned]


def safe_lift(seed: int, episodes: int, epsilon: float, spread: float) -> float | None:
    """The true lift over an ε-greedy logger of what `safe` returns, if it returns a policy."""
    model = random_model(seed, 0.25, 1.0, spread)
    logger = op.policies.epsilon_greedy(op.solve(model), epsilon)
    log = op.simulate(model, policy=logger, episodes=episodes, seed=seed)
    policy = op.learn(log, method="safe", seed=seed).policy
    if policy is None:
        return None
    return value_of(model, policy, logger) - op.solve(model, policy=logger).start_value


def gap_rows() -> Iterator[tuple[object, ...]]:
    for kind in KINDS:
        gaps = np.array([closed_gaps(kind, seed, METHODS) for seed in PROBLEMS])
        yield kind, *(f"{column.min():.0%} to {column.max():.0%}" for column in gaps.T)


def safe_rows() -> Iterator[tuple[object, ...]]:
    cells = [(1000, 0.3, 0.05), (5000, 0.3, 0.05), (1000, 0.3, 1.0), (20_000, 0.6, 1.0)]
    for cell in cells:
        lifts = [lift for seed in range(RUNS) if (lift := safe_lift(seed, *cell)) is not None]
        better = sum(lift > 0 for lift in lifts)
        yield *cell, better, len(lifts) - better, RUNS - len(lifts)


def main(parts: list[str]) -> None:
    if "gap" in parts:
        print_table(["gap closed", *METHODS], gap_rows())
    if "safe" in parts:
        header = ["episodes", "logger's ε", "size of effects", "better", "worse", "no policy"]
        print_table(header, safe_rows())


if __name__ == "__main__":
    main(sys.argv[1:] or ["gap", "safe"])
