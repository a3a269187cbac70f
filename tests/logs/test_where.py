"""`where` keeps whole episodes, and `episodes_from_flags` finds them."""

import shutil
from datetime import UTC, date, datetime
from functools import cache
from pathlib import Path

import duckdb
import polars as pl
import pytest

import offpolicy as op
from tests.lakes import either_format
from tests.samples import assert_same_result, example, shuffled

LOG, POLICY, _ = example(episodes=300)
EPISODE = pl.col("episode")
LOG = LOG.with_columns(
    country=(EPISODE % 4).replace_strict({0: "DE", 1: "FR", 2: "it's", 3: None}),
    day=pl.lit(date(2025, 1, 1)) + pl.duration(days=EPISODE // 50),
    began=pl.lit(datetime(2025, 1, 1, tzinfo=UTC)) + pl.duration(microseconds=EPISODE * 10**9 + 7),
    app=pl.when(EPISODE < 100).then(pl.lit("1.1")).otherwise(pl.lit("1.10")),
    spend=EPISODE / 10,
)
CONDITIONS = [
    "country = 'DE'",
    "Country <> 'DE'",
    "country is null or country in ('it''s')",
    "not country like 'F%' and spend > 10.5",
    "day >= '2025-01-03' and day < date '2025-01-05'",
    "day in ('2025-01-01', '2025-01-06')",
    "'2025-01-02' < day",
    "began between '2025-01-02' and '2025-01-03T12:00:00Z'",
    "began >= timestamp '2025-01-04 11:03:20.000005' or episode = '3'",
    "app = '1.10'",
    "case when day > '2025-01-02' then country = 'DE' else true end",
]


@cache
def kept(condition):
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("set TimeZone = 'UTC'")
    database.register("log", LOG.to_arrow())
    episodes = database.execute(f"select episode from log where {condition}").fetchall()
    return LOG.filter(EPISODE.is_in([episode for (episode,) in episodes]))


def assert_keeps(source, where, expected, **options):
    found = op.annotate(op.scan_logs(source, where=where, **options)).collect()
    assert sorted(found["reward"]) == sorted(expected["reward"]), where


def test_it_keeps_what_a_database_keeps(tmp_path):
    assert_keeps(shuffled(LOG), CONDITIONS[0], kept(CONDITIONS[0]), batch_rows=200)
    LOG.write_csv(tmp_path / "log.csv")
    LOG.write_parquet(tmp_path / "hive", partition_by=["day"])
    for condition in CONDITIONS:
        expected = kept(condition)
        for source in (shuffled(LOG), tmp_path / "log.csv", tmp_path / "hive"):
            assert_keeps(source, condition, expected)


@either_format
@pytest.mark.parametrize("partition", [None, "country"])
def test_skipping_files_loses_no_row(kind, partition, tmp_path):
    first, *rest = LOG.partition_by("day")
    lake = kind(tmp_path, first, partition)
    for rows in rest:
        lake.append(rows)
    table = op.scan_logs(lake.path).source
    for condition in CONDITIONS:
        assert_keeps(table, condition, kept(condition), bandit=partition is not None)


@either_format
def test_files_that_cannot_matter_are_not_opened(kind, tmp_path):
    lake = kind(tmp_path, LOG, "day")
    for file in lake.files():
        if "day=2025-01-02" not in file:
            Path(file).unlink()
    expected = op.evaluate(kept("day = '2025-01-02'"), POLICY)
    for where in (
        pl.col("day").dt.day() == 2,
        "episode between 50 and 99",
        EPISODE.is_between(50, 99),
    ):
        assert_same_result(op.evaluate(op.scan_logs(lake.path, where=where), POLICY), expected)
    shutil.rmtree(lake.path)
    lake = kind(tmp_path, LOG, "country")
    for file in lake.files():
        if "=DE" not in file:
            Path(file).unlink()
    for options in ({"bandit": True}, {"episode": ["country", "episode"]}):
        assert_keeps(lake.path, "country = 'DE'", LOG.filter(country="DE"), **options)


@either_format
def test_an_episode_that_goes_on_in_a_skipped_file_is_never_cut(kind, tmp_path):
    rows = LOG.with_columns(pl.col("day") + pl.duration(days=pl.col("step") // 4))
    for source in (rows, kind(tmp_path, rows, "day").path):
        logs = op.scan_logs(source, where="day <= '2025-01-02'")
        with pytest.raises(op.LogError, match="where keeps or drops whole episodes"):
            op.evaluate(logs)
        problems = op.check(logs).problems
        lost = rows.filter(EPISODE < 100, day=date(2025, 1, 3)).height
        assert problems.select("rule", "rows").rows() == [("partly_matched", lost)]
        advice = "min(day) over (partition by episode) <= date '2025-01-02'"
        assert_keeps(source, advice, rows.filter(EPISODE < 100))


def test_every_command_sees_only_the_kept_episodes(cli, tmp_path):
    spoiled = LOG.with_columns(propensity=pl.when(country="DE").then("propensity"))
    spoiled.write_parquet(tmp_path / "all.parquet")
    LOG.filter(country="DE").write_parquet(tmp_path / "de.parquet")
    POLICY.write_csv(policy := tmp_path / "policy.csv")
    train, test = tmp_path / "train.csv", tmp_path / "test.csv"
    for command, *flags in [
        ["evaluate", "--policy", policy],
        ["evaluate", "--policy", policy, "--behavior", "estimate"],
        ["check"],
        ["values"],
        ["learn"],
        ["annotate", "--out", train],
        ["split", "--train", train, "--test", test],
    ]:
        flags += ["--format", "csv"]
        found = cli(command, tmp_path / "all.parquet", *flags, "--where", "country = 'DE'")
        expected = cli(command, tmp_path / "de.parquet", *flags)
        assert (found.code, found.out) == (0, expected.out), found.err


def test_a_folder_that_cannot_match_need_not_have_the_columns(tmp_path):
    for country, rows in (("DE", LOG.filter(country="DE")), ("FR", LOG.filter(country="FR"))):
        (folder := tmp_path / f"country={country}").mkdir()
        rows.drop("country", *["reward"] * (country == "FR")).write_csv(folder / "log.csv")
    assert_keeps(tmp_path, "country = 'DE'", LOG.filter(country="DE"))


def test_a_long_condition_is_still_met():
    where = " or ".join(f"episode = {number}" for number in range(160))
    assert_keeps(LOG, where, LOG.filter(EPISODE < 160))


def test_an_expression_across_rows_sees_the_kept_rows():
    share = pl.col("spend") / pl.col("spend").max()
    found = op.evaluate(op.scan_logs(LOG, reward=share, where=EPISODE < 100))
    assert_same_result(found, op.evaluate(op.scan_logs(LOG.filter(EPISODE < 100), reward=share)))


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("country = ", "is no SQL expression"),
        ("contry = 'DE'", "Did you mean 'country'"),
        ('country = "DE"', "no column 'DE'"),
        ("spend", "not true or false"),
        ("country > 1", "cannot compare"),
        ("day > '02/01/2025'", "cannot compare"),
        ("country = 'XX'", "none of its episodes where country = 'XX'"),
        ("reward > 0", "where reads the reward"),
        (pl.col("action") == 1, "where reads the action"),
        ("step < 2", "use --horizon"),
        (True, "SQL text or an expression"),
    ],
)
def test_mistakes_are_told(where, words):
    with pytest.raises(op.InputError, match=words):
        op.evaluate(op.scan_logs(LOG, where=where))


IS_LAST = pl.col("step") == pl.col("step").max().over("episode")
FLAGGED = LOG.with_columns(
    terminated=IS_LAST & (EPISODE % 5 > 0), truncated=IS_LAST & (EPISODE % 5 == 0)
)
BARE = FLAGGED.drop("episode", "step")


def test_flags_give_the_episodes_wherever_files_are_cut(tmp_path, cli):
    spelled = BARE.with_columns(pl.col("truncated").cast(pl.Int8)).rename({"terminated": "done"})
    for number, rows in enumerate(spelled.iter_slices(101)):
        rows.write_csv(tmp_path / f"{number}.csv")
    for where in (None, "country = 'DE'"):
        expected = op.evaluate(op.scan_logs(FLAGGED, where=where), POLICY, gamma=0.9)
        options = {"terminated": "done", "where": where, "batch_rows": 150}
        logs = op.scan_logs(tmp_path, episodes_from_flags=True, **options)
        assert_same_result(op.evaluate(logs, POLICY, gamma=0.9), expected)
    flags = ["--episodes-from-flags", "--terminated", "done", "--format", "json"]
    assert cli("check", tmp_path, *flags).json["episodes"] == 300


@either_format
def test_a_table_has_no_row_order(kind, tmp_path):
    path = kind(tmp_path, FLAGGED.drop("step")).path
    with pytest.raises(op.LogError, match=r"no order. Name the column that orders"):
        op.evaluate(path)
    with pytest.raises(op.LogError, match="cannot be told from flags"):
        op.scan_logs(path, episodes_from_flags=True)


def test_flags_that_cannot_give_episodes_are_refused():
    holed = BARE.with_columns(terminated=pl.when(pl.int_range(pl.len()) != 9).then("terminated"))
    for rows, options, words in [
        (holed, {}, "neither true nor false"),
        (LOG, {}, "no column 'terminated' or 'truncated'"),
        (BARE, {"bandit": True}, "Drop one"),
        (shuffled(FLAGGED.drop("episode")), {}, "'step'"),
    ]:
        with pytest.raises(op.InputError, match=words):
            op.annotate(op.scan_logs(rows, episodes_from_flags=True, **options))


def test_a_condition_that_lacks_its_and_is_not_dropped():
    log = pl.DataFrame({"age": [1, 2, 3], "is_new": [True, True, False], "reward": 1.0})
    with pytest.raises(op.OptionError, match="Join conditions with AND"):
        op.scan_logs(log, bandit=True, where="age > 1 is_new")
    logs = op.scan_logs(log, bandit=True, where="age > 1 AND is_new -- a comment")
    assert op.check(logs).episodes == 1


def test_a_comparison_of_text_with_a_number_is_blamed_on_the_condition():
    log = pl.DataFrame({"country": ["DE", "FR"], "reward": 1.0})
    with pytest.raises(op.LogError, match=r"where \(country > 3\) does not fit the types"):
        op.check(op.scan_logs(log, bandit=True, where="country > 3"))


def test_episodes_may_not_be_chosen_by_whether_they_ended():
    log = pl.DataFrame({"episode": [1, 2], "churned": [True, False], "reward": 1.0})
    with pytest.raises(op.OptionError, match="where reads the end flag"):
        op.scan_logs(
            log, terminated="churned", where="not bool_or(churned) over (partition by episode)"
        )
