from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offpolicy import InputError, Policy, PolicyError

CLEAN = {(1, "a"): 0.25, (1, "b"): 0.75, (2, "a"): 1.0}
LONG = "state,action,probability\n1,a,0.25\n1,b,0.75\n2,a,1\n"


@pytest.fixture
def load(tmp_path):
    def load_text(text, state=("state",), action="action"):
        (tmp_path / "policy.csv").write_text(text)
        return Policy(tmp_path / "policy.csv", state, action)

    return load_text


def pairs(policy):
    return {row[:-1]: row[-1] for row in policy.table.rows() if row[-1]}


def stateless(probabilities, dtype=pl.Float64):
    column = pl.Series(probabilities, dtype=pl.Float64).cast(dtype)
    return Policy(pl.DataFrame({"action": range(len(column)), "probability": column}))


@pytest.mark.parametrize("state", [None, "state"])
@pytest.mark.parametrize(
    "text",
    [
        LONG,
        "Spring;;\n\nAction; PROBABILITY ;state\na;0,25;1\n;;\nb;0,75;1\na;1;2\n",
        "state,action,probability\n1,a,25%\n1,b,75%\n2,a,100%\n",
        "state,action,Probability (%)\n1,a,25\n1,b,75\n2,a,100\n",
        ",state,action,probability,Notes\n0,1,a,0.25,\n1,1,b,0.75,why\n2,2,a,1,\n",
        "state,a,b\n1,0.25,0.75\n2,1,\n",
        "Spring;;;;\nState;a;b;Total;notes\n1;25%;75%;100%;x\n2;100%;0%;100%;\n",
        ",a,b\n1,0.25,0.75\n2,1,0\n",
    ],
)
def test_ways_of_typing_give_the_clean_policy(load, text, state):
    assert pairs(load(text, state)) == CLEAN


def test_columns_take_the_names_asked_for(load):
    policy = load(LONG, ["position"], "item")
    assert policy.table.columns == ["position", "item", "probability"]
    assert Policy(policy, "position", "arm").table.columns == ["position", "arm", "probability"]


def test_ids_keep_their_meaning(load):
    assert pairs(load("state,action\n007,1\n7,2\n")) == {("007", 1): 1, ("7", 2): 1}
    assert pairs(load("state,0,1\n007,0.5,0.5\n")) == {("007", 0): 0.5, ("007", 1): 0.5}


def test_a_table_applies_across_state_columns_that_it_lacks(load):
    assert load(LONG, ["state", "day"]).state == ("state",)
    policy = load("action,title,probability\n1,Hat,0.5\n2,Cap,0.5\n")
    assert (policy.state, pairs(policy)) == ((), {(1,): 0.5, (2,): 0.5})
    assert pairs(load("action\nleft\n")) == {("left",): 1}
    assert pairs(load("left,right\n0.5,0.5\n")) == {("left",): 0.5, ("right",): 0.5}


def test_the_training_record_is_kept(load):
    policy = Policy(load("state,action,trained_on\n1,a,abc\n2,b,\n", None))
    assert (policy.trained_on, policy.state) == ("abc", ("state",))


def test_frames_of_other_libraries(tmp_path):
    frame = pd.DataFrame(
        {
            "state": [1.0, 1.0, 2.0],
            "action": pd.Categorical(["a", "b", "a"]),
            "probability": [Decimal("0.25"), Decimal("0.75"), Decimal("1.00")],
        },
        index=[5, 3, 9],
    )
    frame.to_parquet(tmp_path / "policy.parquet")
    wide = frame.astype({"probability": float}).pivot(
        index="state", columns="action", values="probability"
    )
    for source in (frame, frame.set_index("state"), wide, tmp_path / "policy.parquet"):
        policy = Policy(source)
        assert pairs(policy) == CLEAN
        assert policy.table.dtypes == [pl.Int64, pl.String, pl.Float64]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
@pytest.mark.parametrize(
    "typed",
    [
        [0.33] * 3,
        [0.17] * 6,
        [0.12] * 8,
        [0.01] * 80,
        [0.13, 0.88],
        [0.9, 0.033, 0.033, 0.033],
        [0.912, 0.0877],
        [33, 33, 33],
        [1 / 7] * 7,
    ],
)
def test_rounded_probabilities_are_renormalised(typed, dtype):
    found = stateless(typed, dtype).table["probability"].to_list()
    assert found == pytest.approx([each / sum(typed) for each in typed], rel=1e-6)
    assert sum(found) == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize(
    "typed",
    [
        [0.5, 0.4],
        [0.3, 0.3, 0.3, 0.2],
        [0.3] * 3,
        [0.5, 0.49],
        [0.5, 0.497],
        [0.33, 0.33],
        [0.333, 0.333, 0.33],
        [0.5, 0.45] + [0] * 50,
        [0.5] + [0.01] * 40,
        [0.1] * 9,
        [0.99],
        [0, 0],
        [1, 1],
        [50, 40],
    ],
)
def test_other_sums_are_refused(typed):
    with pytest.raises(PolicyError, match=f"they sum to {sum(typed):.8g}"):
        stateless(typed)


@given(st.lists(st.integers(5, 100), min_size=2, max_size=8), st.integers(3, 8))
def test_any_rounded_distribution_is_accepted(counts, decimals):
    exact = np.array(counts) / sum(counts)
    found = stateless(np.floor(exact * 10**decimals + 0.5) / 10**decimals).table["probability"]
    assert found.to_numpy() == pytest.approx(exact, abs=5 * 10**-decimals)


def test_each_state_is_checked_in_any_row_order():
    rng = np.random.default_rng(0)
    rows = [(f"s{x}", y * 10**12, a, 0.25) for x in range(30) for y in range(9) for a in range(4)]
    rows = [rows[at] for at in rng.permutation(len(rows))]
    frame = pl.DataFrame(rows, ["x", "y", "action", "probability"], orient="row")
    assert Policy(frame).table.rows() == rows
    with pytest.raises(PolicyError, match=f"1 state, such as x='{rows[0][0]}', y={rows[0][1]}"):
        Policy(frame[1:])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("state,action,probability\n", "has no rows"),
        (LONG + ",b,0\n", "'state' is empty in 1 row, first in row 4"),
        (LONG + "2,b,\n", "1 row, such as state=2, action='b', which has nothing"),
        (LONG + "2,b,inf\n", "not a finite number"),
        (LONG.replace(",", ";").replace(".", ",") + "2;b;?\n", "1 row.*which has '\\?'"),
        (LONG + "3,a,1.5\n3,b,-0.5\n", "negative in 1 row"),
        (LONG + "2,a,0\n", "repeats a pair in 2 rows, such as state=2, action='a'"),
        (LONG + "3,a,100\n", "1 state, such as state=3: they sum to 100"),
        ("state,action\n1,a\n1,b\n", "one action for each state"),
        ("action\na\nb\n", "no state column 'state'"),
        ("state,action,probabilty\n1,a,0.5\n2,a,0.5\n", "has 'probabilty'. Rename"),
        ("state,action,p\n1,a,0.5\n", "has 'p'. Rename"),
        ("stat,action,probability\n1,a,0.5\n2,b,0.5\n", "has 'stat'. Rename"),
        ("zone,action,probability\n1,a,0.5\n1,b,0.5\n", "has 'zone'. Rename"),
        ("state,acton,probability\n1,0,1\n", "no column 'action'. Did you mean 'acton'"),
        ("state,item,prob\n1,0,1\n", "no column 'action'"),
        ("state,a,b\n1,0.5,0.4\n", "read as actions: 'a', 'b'"),
        ("state,a,b\n1,0.5,0.5\n2,1,x\n", "state=2, action='b', which has 'x'"),
    ],
)
def test_refusals_name_the_file_and_the_cause(load, text, cause):
    with pytest.raises(PolicyError, match=f"policy.csv.*{cause}"):
        load(text)


def test_a_misspelt_probability_never_becomes_part_of_the_state(load):
    with pytest.raises(PolicyError, match="has 'prob'"):
        load(LONG.replace("probability", "prob"), None)


def test_extra_columns_that_are_no_state(load):
    policy = load("action,kind,probability\n1,hat,0.5\n2,hat,0.25\n3,cap,0.25\n")
    assert pairs(policy) == {(1,): 0.5, (2,): 0.25, (3,): 0.25}
    assert pairs(load("problem,action\n1.10,a\n", None)) == {("1.10", "a"): 1}


def test_an_action_may_be_called_comment(load):
    policy = load("state,like,comment\n1,0.75,0.25\n")
    assert pairs(policy) == {(1, "like"): 0.75, (1, "comment"): 0.25}


def test_a_folder_that_spark_wrote(load, tmp_path):
    table, folder = load(LONG).table, tmp_path / "spark"
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    table[:1].write_parquet(folder / "part-0.parquet")
    table[1:].cast({"state": pl.Int32}).write_parquet(folder / "part-1.parquet")
    assert pairs(Policy(folder)) == CLEAN
    table.write_parquet(tmp_path / "hive", partition_by="state")
    with pytest.raises(InputError, match="partitioned"):
        Policy(tmp_path / "hive")


def test_a_pandas_column_of_mixed_types_is_named():
    with pytest.raises(InputError, match="one type"):
        Policy(pd.DataFrame({"state": [1, "a"], "action": [0, 1]}))
