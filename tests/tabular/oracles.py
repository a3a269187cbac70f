"""Small random models, and their values by dense linear algebra."""

from itertools import product

import numpy as np
import polars as pl
from hypothesis import strategies as st

COLUMNS = ["state", "action", "next_state", "probability", "reward"]


def table_of(*rows):
    return pl.DataFrame(list(rows), COLUMNS, orient="row", infer_schema_length=None)


def random_table(seed, states, ending=0.0, rewards=(-2, -1, 0, 1, 3), certain=False):
    """States with up to three actions. A pair may end the episode, with probability `ending`."""
    rng = np.random.default_rng(seed)
    rows = []
    for state in range(states):
        for action in sorted(rng.choice(3, rng.integers(1, 4), replace=False)):
            outcomes = 1 if certain else rng.integers(1, 4)
            for chance in rng.dirichlet(np.full(outcomes, 3.0)):
                successor = None if rng.random() < ending else int(rng.integers(states))
                rows.append((state, int(action), successor, chance, float(rng.choice(rewards))))
    return table_of(*(rows[row] for row in rng.permutation(len(rows))))


seeds, sizes = st.integers(0, 2**32), st.integers(1, 5)


def dense(table):
    """P[s][a] over the states, without the end, and the expected reward R[s][a]."""
    states = table["state"].n_unique()
    moves, rewards = [{} for _ in range(states)], [{} for _ in range(states)]
    for state, action, successor, chance, reward in table.iter_rows():
        row = moves[state].setdefault(action, np.zeros(states))
        rewards[state][action] = rewards[state].get(action, 0.0) + chance * reward
        if successor is not None:
            row[successor] += chance
    return moves, rewards


def chain(table, policy):
    moves, rewards = dense(table)
    matrix, reward = np.zeros((len(moves), len(moves))), np.zeros(len(moves))
    for state, action, chance in policy:
        matrix[state] += chance * moves[state][action]
        reward[state] += chance * rewards[state][action]
    return matrix, reward


def policy_values(table, policy, gamma):
    """V of the rows (state, action, probability)."""
    matrix, reward = chain(table, policy)
    return np.linalg.solve(np.eye(len(reward)) - gamma * matrix, reward)


def total_rewards(table, policy):
    """The sum of the first 2^30 expected rewards, and whether that sum has settled."""
    matrix, reward = chain(table, policy)
    total, size = reward, np.abs(reward)
    for _ in range(30):
        total, size, matrix = total + matrix @ total, size + matrix @ size, matrix @ matrix
    return total, matrix @ size < 1e-9


def deterministic_policies(table):
    for actions in product(*dense(table)[0]):
        yield [(state, action, 1.0) for state, action in enumerate(actions)]


def best_values(table, gamma):
    return np.max([policy_values(table, rows, gamma) for rows in deterministic_policies(table)], 0)


def random_policy(table, seed):
    pairs = table.select("state", "action").unique().sort(pl.all())
    odds = pl.lit(pl.Series(np.random.default_rng(seed).random(pairs.height) + 0.05))
    pairs = pairs.with_columns(probability=odds)
    return pairs.with_columns(pl.col("probability") / pl.col("probability").sum().over("state"))


def returns(log, gamma=1.0):
    earned = (pl.col("reward") * gamma ** pl.col("step")).sum()
    return log.group_by("episode").agg(earned)["reward"].to_numpy()


def assert_mean_near(samples, truth):
    assert abs(samples.mean() - truth) <= 4 * samples.std() / np.sqrt(len(samples)) + 1e-9
