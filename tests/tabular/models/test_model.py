import gymnasium
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import offpolicy as op
from offpolicy.tabular.models import model as module
from tests.tabular.oracles import random_table, table_of


def values(source, **options):
    return dict(op.solve(source, **options).values.rows())


def test_rows_of_one_transition_add_up_and_states_without_rows_are_terminal():
    table = table_of(
        ("a", "x", "b", 0.25, 4),
        ("a", "x", None, 0.5, 0),
        ("a", "x", "b", 0.25, 8),
        ("a", "y", "c", 1, 1),
    )
    assert values(table) == {"a": 3, "b": 0, "c": 0}
    assert op.solve(table).terminal_states["state"].to_list() == ["b", "c"]


@pytest.mark.parametrize(
    "relabel",
    [
        lambda state: state * 3 - 7,
        lambda state: state * 10**15,
        lambda state: state.cast(pl.UInt8),
        lambda state: state / 4,
        lambda state: state.cast(pl.String).cast(pl.Categorical),
        lambda state: state.cast(pl.Date),
    ],
)
def test_labels_and_row_order_do_not_change_the_values(relabel):
    table = random_table(1, 8, 0.2)
    other = table.with_columns(relabel(pl.col("state", "next_state"))).reverse()
    assert list(values(other, gamma=0.9).values()) == approx(
        list(values(table, gamma=0.9).values())
    )


def test_next_states_of_another_type_are_the_same_states():
    table = table_of((1, "x", "2", 1, 1), (2, "x", "end", 1, 1))
    assert values(table) == {"1": 2, "2": 1, "end": 0}
    assert values(table_of((1, "x", 2, 1, 1), (2, "x", None, 1, 1)).to_pandas()) == {1: 2, 2: 1}


def test_rounded_probabilities_are_renormalised_and_impossible_outcomes_dropped():
    thirds = [("a", "x", None, 0.33, reward) for reward in (0, 3, 6)]
    assert values(table_of(*thirds, ("a", "x", "a", 0.0, 9))) == approx({"a": 3})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("b", "y", "a", 0.9, 0), "state='b', action='y' sum to 0.9"),
        (("b", "y", "a", 0.0, 0), "state='b', action='y' sum to 0,"),
        (("b", "y", "a", -1.0, 0), "probability of state='b', action='y' is -1"),
        (("b", "y", "a", float("nan"), 0), "probability of state='b', action='y' is nan"),
        (("b", "y", "a", None, 0), "probability of state='b', action='y' is empty"),
        (("b", "y", "a", 1.0, float("inf")), "reward of state='b', action='y' is inf"),
        (("b", None, "a", 1.0, 0), "no action in 1 row, first at state='b'"),
    ],
)
def test_bad_rows_are_named(row, message):
    with pytest.raises(op.ModelError, match=message):
        op.Model(table_of(("c", "x", "a", 1.0, 0.0), row, ("a", "x", None, 1.0, 0.0)))


def test_bad_tables(monkeypatch):
    table = table_of(("a", "x", None, 1.0, 0.0), ("b", "x", None, 1.0, 0.0))
    with pytest.raises(op.ModelError, match="no column 'reward'"):
        op.Model(table.drop("reward"))
    with pytest.raises(op.ModelError, match="above the limit"):
        op.Model(table.with_columns(reward=1e300))
    with pytest.raises(op.ModelError, match="called 'value'"):
        op.Model(table.rename({"state": "value", "next_state": "next_value"}))
    with pytest.raises(op.ModelError, match="no rows"):
        op.Model(table.clear())
    with pytest.raises(op.ModelError, match="partly empty"):
        op.Model(table.with_columns(side=1, next_side=2))
    with pytest.raises(op.ModelError, match=r"sum to 0\.5"):
        op.Model(table, start=pl.DataFrame({"state": ["a"], "probability": [0.5]}))
    monkeypatch.setattr(module, "MOST_ROWS", 1)
    with pytest.raises(op.ModelError, match="the limit is 1"):
        op.Model(table)


@pytest.mark.parametrize("name", ["blackjack", "commute", "gridworld"])
def test_a_saved_model_loads_again(name, tmp_path):
    model = op.Model(name, gamma=0.75)
    model.save(tmp_path / "model.parquet")
    loaded = op.Model(tmp_path / "model.parquet")
    assert loaded.gamma == 0.75
    assert_frame_equal(loaded.table, model.table)
    assert_frame_equal(loaded.start, model.start)


def test_gymnasium_tables():
    cliff = op.solve(gymnasium.make("CliffWalking-v1"))
    assert cliff.start_value == -13
    # The slippery 4×4 lake can be crossed with probability 14/17.
    assert op.solve(gymnasium.make("FrozenLake-v1")).start_value == approx(14 / 17)
    assert op.solve(gymnasium.make("Taxi-v4")).start_value == approx(7.93)
    with pytest.raises(op.ModelError, match="no transition table"):
        op.Model.from_gymnasium(gymnasium.make("Blackjack-v1"))


@pytest.mark.parametrize(
    "flags", [{"terminated": [False, True, None]}, {"Done": [0, 1, 0]}, {"done": [0.0, 1.0, 0.0]}]
)
def test_a_flag_ends_the_episode_though_the_next_state_has_rows(flags):
    table = table_of((0, "x", 1, 1, -1), (1, "x", 2, 1, 10), (2, "x", 0, 1, -1))
    flagged = table.hstack(pl.DataFrame(flags))
    assert values(flagged, gamma=0.5) == approx({0: -1 + 10 / 2, 1: 10, 2: -1 - 1 / 2 + 10 / 4})


def test_a_flag_must_be_one_unless_it_is_part_of_the_state():
    table = table_of((0, "x", 1, 1, 1), (1, "x", 2, 1, 1))
    with pytest.raises(op.InputError, match="'done' holds 2"):
        op.Model(table.with_columns(done=2))
    assert values(table.rename({"state": "done", "next_state": "next_done"})) == {0: 2, 1: 1, 2: 0}
