"""From a model table in memory to optimal values, beside QuantEcon: python -m benchmarks.solve

QuantEcon gets the table's rows already sorted and coded, builds its sparse matrix straight from
them, and runs each of its methods to the same accuracy; the quickest counts. With --memory, a
model of a million states is solved instead, and the peak of the whole process is shown.
"""

import math
import resource
import sys
import time
from functools import partial

import numpy as np
import polars as pl

import offpolicy as op
from benchmarks.timing import print_table, race

ACTIONS, SUCCESSORS, TOLERANCE = 4, 5, 1e-7


def grid_table(side: int, seed: int = 0) -> pl.DataFrame:
    """A slippery grid with scattered prizes, which also mixes slowly."""
    state, action, move = np.indices((side * side, ACTIONS, SUCCESSORS)).reshape(3, -1)
    row = np.clip(state // side + np.array([1, -1, 0, 0, 0])[move], 0, side - 1)
    column = np.clip(state % side + np.array([0, 0, 1, -1, 0])[move], 0, side - 1)
    return pl.DataFrame(
        {
            "state": state,
            "action": action,
            "next_state": row * side + column,
            "probability": np.where(action == move, 0.6, 0.1),
            "reward": (np.random.default_rng(seed).random(side * side) ** 20)[state],
        }
    )


def model_table(states: int, mixing: str, seed: int = 0) -> pl.DataFrame:
    """Successors lie anywhere ('well'), or within a few places on a ring ('slow')."""
    rng = np.random.default_rng(seed)
    pairs = states * ACTIONS
    state = np.arange(states).repeat(ACTIONS * SUCCESSORS)
    if mixing == "well":
        successor = rng.integers(states, size=len(state))
    else:
        successor = rng.integers(-3, 4, size=len(state))
        successor += state
        successor %= states
    probability = rng.random((pairs, SUCCESSORS))
    probability /= probability.sum(axis=1, keepdims=True)
    return pl.DataFrame(
        {
            "state": state,
            "action": np.tile(np.arange(ACTIONS).repeat(SUCCESSORS), states),
            "next_state": successor,
            "probability": probability.ravel(),
            "reward": rng.random(pairs).repeat(SUCCESSORS),
        }
    )


def quantecon_values(table: pl.DataFrame, gamma: float, epsilon: float, method: str, k: int = 20):
    from quantecon.markov import DiscreteDP
    from scipy import sparse

    state, action, successor, probability, reward = (column.to_numpy() for column in table)
    heads = np.flatnonzero(np.append(True, (state[1:] != state[:-1]) | (action[1:] != action[:-1])))
    layout = (probability, successor, np.append(heads, len(state)))
    moves = sparse.csr_matrix(layout, shape=(len(heads), state[-1] + 1))
    rewards = np.add.reduceat(probability * reward, heads)
    problem = DiscreteDP(rewards, moves, gamma, state[heads], action[heads])
    return problem.solve(method, epsilon=epsilon, max_iter=10**6, k=k).v


def our_values(table: pl.DataFrame, gamma: float):
    return op.solve(table, gamma=gamma, tolerance=TOLERANCE).values["value"].to_numpy()


def compare(states: int, mixing: str, gamma: float) -> tuple[object, ...]:
    table = grid_table(math.ceil(states**0.5)) if mixing == "grid" else model_table(states, mixing)
    truth = quantecon_values(table, gamma, 1e-10, "mpi", 100)
    largest = np.abs(truth).max()
    # QuantEcon's values are within epsilon / 2 of the truth.
    peer = partial(quantecon_values, table, gamma, 2 * TOLERANCE * largest)
    peers = {f"mpi, k={k}": partial(peer, "mpi", k) for k in (5, 20, 100)}
    # Its other methods are left out where they take far longer: LU fills in, or sweeps pile up.
    if mixing == "slow" or states <= 1000:
        peers["pi"] = partial(peer, "pi")
    if states <= 1000:
        peers["vi"] = partial(peer, "vi")
    trial = race(peers, rounds=2 if states <= 1000 else 1)
    quickest = min(trial, key=trial.__getitem__)
    contenders = {"ours": partial(our_values, table, gamma), "peer": peers[quickest]}
    errors = [float(np.abs(work() - truth).max() / largest) for work in contenders.values()]
    ours, theirs = race(contenders, rounds=3).values()
    return f"{states:,}", mixing, gamma, ours, theirs, quickest, theirs / ours, *errors


def memory(mixing: str) -> tuple[object, ...]:
    table = model_table(1_000_000, mixing)
    began = time.perf_counter()
    our_values(table, 0.99)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return mixing, time.perf_counter() - began, table.estimated_size() / 1e9, peak


def main() -> None:
    if "--memory" in sys.argv:
        print_table(["mixing", "seconds", "table, GB", "peak, GB"], map(memory, ("slow", "well")))
        return
    sizes = [int(size) for size in sys.argv[1:]] or [1000, 100_000]
    header = ["states", "mixing", "γ", "offpolicy, s", "QuantEcon, s", "its method", "ratio"]
    print_table(
        [*header, "our error", "its error"],
        (
            compare(states, mixing, gamma)
            for states in sizes
            for mixing in ("slow", "grid", "well")
            for gamma in (0.95, 0.99)
        ),
    )


if __name__ == "__main__":
    main()
