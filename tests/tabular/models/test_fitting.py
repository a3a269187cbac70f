from collections import Counter

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import offpolicy as op
from offpolicy.logs import scan_logs
from offpolicy.tabular.experience import replay_buffer


def log_of(*rows, extra=()):
    columns = ["episode", "state", "reward", *extra]
    return pl.DataFrame(list(rows), columns, orient="row").with_columns(action=0)


def values(log):
    return dict(op.solve(op.Model.from_logs(log)).values.rows())


def test_the_eight_episodes():
    log = log_of((0, "A", 0), (0, "B", 0), *((n, "B", int(n < 7)) for n in range(1, 8)))
    assert values(log) == approx({"A": 0.75, "B": 0.75})
    assert op.Model.from_logs(log).start.rows() == [("A", 1 / 8), ("B", 7 / 8)]


def test_counts_equal_a_plain_loop_however_the_log_is_cut():
    log = op.simulate("blackjack", episodes=3000, seed=1)
    state = ["player", "dealer", "usable_ace"]
    model = op.Model.from_logs(scan_logs(log, state=state, batch_rows=200))
    pairs = Counter(log.select(*state, "action").rows())
    assert {row[:-1]: row[-1] for row in model.counts.rows()} == pairs
    moves = Counter(log.select(model.table.columns[:-2]).rows())
    expected = {move: count / pairs[move[:4]] for move, count in moves.items()}
    assert {row[:-2]: row[-2] for row in model.table.rows()} == approx(expected)
    assert model.unvisited.height == 2 * model.states.height - len(pairs) > 0
    assert not set(model.unvisited.rows()) & set(pairs)


@pytest.mark.parametrize("dropped", [[], ["next_state"]])
def test_a_cut_is_no_ending(dropped):
    log = op.simulate("gridworld", episodes=40_000, max_steps=2, seed=2).drop(dropped)
    solution = op.solve(op.Model.from_logs(log), policy="uniform")
    assert solution.values["value"][:3].to_list() == approx([-14, -20, -22])


def test_cut_steps_without_a_next_state_keep_the_chance_of_ending():
    rows = [(0, "s", 1, True), (1, "s", 1, False), (1, "s", 1, True), (2, "s", 1, False)]
    assert values(log_of(*rows, extra=["terminated"])) == approx({"s": 2})
    with pytest.raises(op.LogError, match="every step is cut off"):
        op.Model.from_logs(log_of((0, "s", 1, False), extra=["terminated"]))


def test_sample_weights_count():
    assert values(log_of((0, "s", 1, 3), (1, "s", 0, 1), extra=["sample_weight"])) == {"s": 0.75}


def test_the_logs_names_are_kept(tmp_path):
    log = op.simulate("commute", episodes=500, seed=3).drop("next_state")
    logs = scan_logs(log.rename({"state": "at", "action": "route"}), state="at", action="route")
    model = op.Model.from_logs(logs)
    model.save(tmp_path / "model.parquet")
    policy = op.solve(tmp_path / "model.parquet").policy
    assert policy.columns == ["at", "route", "probability"]
    assert_frame_equal(policy, op.solve(model).policy)


def test_states_that_were_never_acted_in_keep_their_names():
    rows = [(0, "m", 1, False, "z"), (1, "m", 2, False, "a"), (2, "m", 3, True, None)]
    rows += [(3, "m", 4, False, "m"), (4, "lost", 5, False, None)]
    model = op.Model.from_logs(log_of(*rows, extra=["terminated", "next_state"]))
    outcomes = model.table.select("next_state", "probability", "reward").rows()
    assert outcomes == [(None, 0.25, 3), ("a", 0.25, 2), ("m", 0.25, 4), ("z", 0.25, 1)]
    assert model.terminal_states["state"].to_list() == ["a", "z"]
    assert model.counts.rows() == [("m", 0, 4)]
    assert model.start.rows() == [("m", 1.0)]


def test_a_log_that_is_counted_from_disk_gives_the_same_model(monkeypatch):
    log = op.simulate("commute", episodes=300, max_steps=2, seed=4)
    in_memory = op.Model.from_logs(log)
    monkeypatch.setattr(replay_buffer, "_MOST_STEPS_IN_MEMORY", 50)
    on_disk = op.Model.from_logs(scan_logs(log, batch_rows=40))
    assert_frame_equal(on_disk.table, in_memory.table)
    assert_frame_equal(on_disk.start, in_memory.start)


@pytest.mark.parametrize("states", [3, 400])
def test_counts_over_many_batches_are_those_of_a_group_by(states):
    rng, row = np.random.default_rng(0), np.arange(6000)
    state, action = rng.integers(states, size=6000), rng.integers(2, size=6000)
    given = {"episode": row // 6, "state": state, "action": action, "reward": rng.random(6000)}
    log, keys = pl.DataFrame(given), ["state", "action", "next_state"]
    expected = (
        log.with_columns(next_state=pl.col("state").shift(-1).over("episode"))
        .group_by(keys)
        .agg(probability=pl.len(), reward=pl.mean("reward"))
        .with_columns(pl.col("probability") / pl.sum("probability").over("state", "action"))
    )
    found = op.Model.from_logs(op.scan_logs(log, batch_rows=300)).table
    assert_frame_equal(found, expected.sort(keys))
