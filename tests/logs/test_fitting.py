from datetime import date, datetime

import polars as pl
import pytest

import offpolicy as op
from offpolicy.logs.sql import sql_expression

SALE, COST = pl.col("sale"), pl.col("cost")
DATED = pl.DataFrame(
    {
        "day": [date(2025, 1, 1), date(2025, 1, 20)],
        "at": [datetime(2025, 1, 1, 23), datetime(2025, 1, 20, 21)],
        "note": ["2025-01-01", "2025-01-20"],
        "reward": [1.0, 3.0],
    }
)


def rewards(rows, **roles):
    logs = op.scan_logs(rows, bandit=True, **roles)
    return op.annotate(logs).collect()["discounted_return"].to_list()


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.UInt32, pl.UInt64])
@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        (SALE - COST, [-99, 20]),
        (-COST, [-100, -100]),
        (COST**2, [10_000, 10_000]),
        (pl.sql_expr("-cost"), [-100, -100]),
        (pl.sql_expr("sale * cost"), [100, 12_000]),
        (pl.sql_expr("coalesce(sale, 0) - 2 * coalesce(cost, 0)"), [-199, -80]),
        (SALE - COST.max(), [-99, 20]),
    ],
)
def test_small_and_unsigned_integers_do_not_wrap_around(dtype, reward, expected):
    rows = pl.DataFrame({"sale": [1, 120], "cost": 100}).cast(dtype)
    assert rewards(rows, reward=reward) == expected


def test_integers_that_an_expression_makes_do_not_wrap_around():
    assert rewards(DATED, reward=pl.col("at").dt.hour() * 60) == [1380, 1260]


def test_a_condition_on_unsigned_integers_does_not_wrap_around():
    rows = pl.DataFrame({"sale": [1, 120], "cost": 100, "reward": [1, 2]}).cast(pl.UInt32)
    assert rewards(rows, where="sale - cost > 0") == [2]


@pytest.mark.parametrize(
    "where",
    ["day >= 2025-01-10", "day > 1/10/2025", "at >= 1736467200", "day < 20250110", "day in (1, 2)"],
)
def test_a_date_that_would_be_read_as_a_number_is_refused(where):
    with pytest.raises(op.OptionError, match="in single quotes, as in '2025-01-31'"):
        rewards(DATED, where=where)


def test_a_date_in_quotes_or_in_a_comment_is_no_mistake():
    assert rewards(DATED, where="note = '2025-01-20' -- not 2025-01-01") == [3]
    assert rewards(DATED, reward=pl.sql_expr("day >= '2025-01-10'")) == [0, 1]


def test_a_word_after_an_expression_is_its_name_only_after_as():
    with pytest.raises(op.OptionError, match="goes on after its expression"):
        sql_expression("net revenue", "reward")
    assert sql_expression('a - b AS "net gain" -- why', "reward").meta.output_name() == "net gain"


def test_an_expression_that_does_not_fit_is_blamed_and_not_the_file():
    with pytest.raises(op.LogError, match="expression for reward does not fit the types"):
        rewards(DATED, reward=pl.col("note") > 3)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%Y/%m/%d", "%b %d, %Y", "%Y%m%d", "%y-%m-%d"])
def test_text_that_does_not_sort_by_time_is_not_ordered_against_a_date(spelling):
    rows = DATED.with_columns(pl.col("day").dt.strftime(spelling))
    with pytest.raises(op.LogError, match="Dates must be written as 2025-01-31"):
        rewards(rows, where="day >= '2025-01-10'")


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_text_that_begins_with_a_date_is_ordered_against_one(dtype):
    times = ["2025-01-10 10:00", "2025-01-09_23", "2025-01-11_01", "", None]
    rows = pl.DataFrame({"at": pl.Series(times, dtype=dtype), "reward": range(5)})
    assert rewards(rows, where="at >= '2025-01-10'") == [0, 2]
    assert rewards(rows, where="not at < '2025-01-10'") == [0, 2]


@pytest.fixture
def versions(tmp_path):
    (path := tmp_path / "log.csv").write_text("v,price,reward\n1.1,2.50,1\n1.10,0.50,3\n")
    return path


@pytest.mark.parametrize(
    "by",
    [
        "v",
        "v as version",
        "v = '1.10'",
        "concat(v, '-x')",
        "coalesce(v, 'none')",
        "case when price > 0.1 then v end",
        "v like '%0'",
    ],
)
def test_an_expression_keeps_apart_the_labels_of_a_text_file(versions, by):
    found = op.evaluate(op.scan_logs(versions, bandit=True), by=pl.sql_expr(by))
    assert found.diagnostics["episodes"].to_list() == [1, 1]


def test_a_policy_in_an_expression_names_the_actions_of_a_text_file(versions):
    pl.read_csv(versions, infer_schema=False).with_columns(pick=pl.lit("1.10")).write_csv(versions)
    logs = op.scan_logs(versions, bandit=True, action="v", propensity=0.5)
    ratios = op.annotate(logs, op.policies.chosen(pl.col("pick"))).collect()["ratio"]
    assert ratios.to_list() == [0, 2]


def test_what_is_worked_out_from_dates_is_compared_as_dates():
    first = "min(day) over (partition by note)"
    assert rewards(DATED, where=f"{first} >= '2025-01-10'") == [3]
    with pytest.raises(op.OptionError, match="of 'day', 'note' are compared with the number"):
        rewards(DATED, where=f"{first} < 20250110")
