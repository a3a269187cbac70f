import polars as pl
import pytest


@pytest.mark.parametrize(
    ("name", "read"), [("log.parquet", pl.read_parquet), ("log.csv", pl.read_csv)]
)
def test_the_log_and_its_summary(cli, tmp_path, name, read):
    flags = ["--policy", "edge", "--episodes", 3, "--seed", 1, "--max-steps", 5, "--format", "json"]
    (totals,) = cli("simulate", "cliff-walking", *flags, "--out", tmp_path / name).json["totals"]
    assert totals == {"episodes": 3, "steps": 15, "truncated": 3, "mean_return": -5, "std_error": 0}
    assert read(tmp_path / name).row(4, named=True) == {
        "episode": 0,
        "step": 4,
        "state": 27,
        "action": "right",
        "reward": -1,
        "propensity": 1,
        "terminated": False,
        "truncated": True,
        "next_state": 28,
    }


def test_terminal_states_are_listed(cli, tmp_path):
    outcome = cli("simulate", "gridworld", "--episodes", 1, "--out", tmp_path / "log.parquet")
    assert "state=0; state=15" in outcome.out


def test_a_bad_policy_leaves_the_old_log(cli, tmp_path):
    out, policy = tmp_path / "log.parquet", tmp_path / "policy.csv"
    out.write_text("old")
    policy.write_text("state,action\nC,jump\n")
    outcome = cli("simulate", "random-walk", "--policy", policy, "--episodes", 3, "--out", out)
    assert outcome.code == 2
    assert "state='C', action='jump'" in outcome.err
    assert out.read_text() == "old"
