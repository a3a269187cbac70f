import math

import polars as pl
import pytest

import offpolicy as op
from tests.samples import TARGET, close, row, table

LOG = pl.DataFrame(
    {
        "episode": ["a", "a", "a", "b", "b", "c"],
        "step": [0, 1, 2, 0, 1, 0],
        "state": [0, 1, 0, 1, 0, 1],
        "action": [0, 1, 1, 0, 0, 1],
        "reward": 1.0,
        "propensity": 0.5,
        "target": 0.5,
        "terminated": [False, False, True, False, True, True],
        "sample_weight": 1.0,
    }
)
POLICY = table([[0.5, 0.5]] * 2)


def with_cell(column, value, index=4):
    cells = LOG[column].to_list()
    cells[index] = value
    return LOG.with_columns(pl.Series(column, cells, strict=False))


@pytest.mark.parametrize("batch_rows", [2, 100])
@pytest.mark.parametrize(
    ("column", "value", "problem", "fix"),
    [
        ("reward", None, "is null, infinite or not a number", "Correct"),
        ("reward", math.nan, "is null, infinite or not a number", "Correct"),
        ("reward", -math.inf, "is null, infinite or not a number", "Correct"),
        ("reward", "n/a", "is null, infinite or not a number", "Correct"),
        ("reward", -1e300, "is larger than 1e+50", "Rescale"),
        ("state", None, "is null", "Correct"),
        ("action", math.nan, "is null", "Correct"),
        ("propensity", 0.0, "is 0", "more digits"),
        ("propensity", -0.7, "is negative", "--log-propensity"),
        ("propensity", 1.2, "is above 1", "--density"),
        ("propensity", math.nan, "is null, infinite or not a number", "Correct"),
        ("target", -0.1, "is negative", "logged action"),
        ("target", 50.0, "is above 1", "percentages"),
        ("sample_weight", 2.0, "changes within an episode", "first step"),
        ("terminated", None, "is null or neither true nor false", "Correct"),
        ("step", 0, "repeats within an episode", "reused"),
        ("step", 3, "skips a step", "--time"),
        ("step", 0.5, "is null or not a whole number", "--time"),
        ("state", 7, "holds a state that the policy lacks", "Add every logged state"),
    ],
)
def test_a_bad_cell_is_located(tmp_path, column, value, problem, fix, batch_rows):
    log = with_cell(column, value)
    log[:3].write_parquet(tmp_path / "1.parquet")
    log[3:].write_parquet(tmp_path / "2.parquet")
    logs, policies = op.scan_logs(tmp_path, batch_rows=batch_rows), {"a": POLICY, "b": TARGET}
    with pytest.raises(op.InputError) as raised:
        op.evaluate(logs, policies)
    message = str(raised.value)
    assert message.startswith(f"{tmp_path / '2.parquet'}: column {column!r} {problem} in 1 row")
    assert "row 2 (episode='b', step=" in message
    assert fix in message
    assert op.check(logs, policies).problems["message"][0] == message


@pytest.mark.parametrize("batch_rows", [1, 100])
@pytest.mark.parametrize(
    ("log", "roles", "words"),
    [
        (LOG.with_columns(reward=None), {}, "in 6 rows"),
        (with_cell("episode", None), {}, "'episode' is null in 1 row"),
        (LOG[1:], {}, r"starts later than in other episodes in 1 row.*episode='a', step=1"),
        (LOG.vstack(LOG), {}, "repeats within an episode in 6 rows"),
        (with_cell("terminated", True, 1), {}, "'terminated' is true before the last row"),
        (
            LOG.drop("step", "terminated")[[0, 3, 1, 4]],
            {},
            "returns to an earlier episode in 2 rows",
        ),
        (LOG, {"time": "reward"}, "ties with another row of its episode in 3 rows"),
        (LOG, {"time": pl.format("0{}/01/2025", pl.col("step") + 1)}, "does not sort by time"),
        (LOG, {"time": pl.format("t{}", pl.col("step") + 9)}, "does not sort by time"),
        (LOG, {"log_propensity": "propensity"}, "is above 0"),
        (LOG, {"behavior": table([[1, 0]] * 2)}, "has probability 0 in the policy in 3 rows"),
        (LOG, {"behavior": table([[0.3, 0.7]] * 2), "propensity": "propensity"}, "differs from"),
        (LOG.rename({"reward": "rewards"}), {}, "no column 'reward'. Did you mean 'rewards'"),
        (LOG.drop("episode"), {}, "--episode.*--bandit"),
        (LOG.drop("propensity"), {}, "--propensity.*--behavior"),
        (LOG.drop("state"), {}, "--state"),
        (LOG.rename({"state": "*"}), {"state": "*"}, "Polars reads as a pattern"),
        (LOG.clear(), {}, "has no rows"),
        (LOG.with_columns(reward=pl.concat_list("reward")), {}, "cannot serve as reward"),
        (LOG, {"reward": pl.col("rewards") * 2}, "expression for reward.*Did you mean 'reward'"),
        (LOG, {"reward": pl.col("episode") * 2}, "expression for reward"),
        (LOG.with_columns(action=pl.lit("left")), {}, "cannot match"),
        (LOG.with_columns(state=pl.date(2025, 1, 1)), {}, "cannot match|lacks"),
    ],
)
def test_a_bad_log_names_its_fault(log, roles, words, batch_rows):
    with pytest.raises(op.InputError, match=words):
        op.evaluate(op.scan_logs(log, batch_rows=batch_rows, **roles), POLICY)


def test_only_the_needed_columns_are_checked():
    log = LOG.with_columns(state=None, action=pl.concat_list("action"), propensity=-1)
    assert row(op.evaluate(log), policy="logged")["value"] == 2
    assert row(op.evaluate(log.with_columns(propensity=0.5), TARGET))["value"] == pytest.approx(2)


def test_steps_may_start_at_any_one_number():
    assert op.evaluate(op.scan_logs(LOG, step=pl.col("step") + 1, batch_rows=2)).episodes == 3


def test_iso_times_sort_as_instants():
    times = ["2025-03-30T02:30:00+02:00", "2025-03-30T01:00:00Z", "2025-03-30 01:00:00.5Z"]
    log = pl.DataFrame({"episode": 0, "time": times, "reward": [1, 10, 100]}).reverse()
    assert row(op.evaluate(log, gamma=0.5), policy="logged")["value"] == 1 + 5 + 25


def test_check_lists_every_broken_rule_and_profiles_the_log():
    log = with_cell("step", 5).with_columns(propensity=0.0, reward=pl.col("step") * 2.0)
    result = op.check(op.scan_logs(log, batch_rows=2), POLICY.filter(state=0))
    found = dict(result.problems.select("rule", "rows").rows())
    assert found == {"zero_propensity": 6, "missing_step": 1, "state_not_in_policy": 3}
    assert (result.ok, result.episodes, result.steps) == (False, 3, 6)
    assert result.profile.filter(role="reward").row(0)[2:] == close((0, 10, 16 / 6))
    assert op.check(LOG, POLICY).ok


def test_an_action_in_other_letters_matches_a_header_and_is_an_error_in_a_cell():
    log = LOG.with_columns(action=pl.Series(["left", "right"]).gather(LOG["action"]))
    wide = pl.DataFrame({"State": [0, 1], "Left ": 0.5, "right": 0.5})
    assert row(op.evaluate(log, wide), "ois")["value"] == close(2)
    long = pl.DataFrame({"action": ["Left", "right"], "probability": 0.5})
    with pytest.raises(op.PolicyError, match=r"only in letter case.*in 3 rows.*action='left'"):
        op.evaluate(log, long)
