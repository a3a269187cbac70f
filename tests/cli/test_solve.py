import polars as pl
import pytest
from pytest import approx

MODEL = """State,Action,Next State,Probability,Reward
fresh,run,fresh,70%,10
fresh,run,worn,30%,10
worn,run,scrap,100%,4
worn,fix,fresh,100%,-5
"""


def test_a_typed_model_is_solved_and_its_policy_read_back(cli, tmp_path):
    model, policy = tmp_path / "model.csv", tmp_path / "policy.parquet"
    model.write_text(MODEL)
    flags = ["--gamma", 0.9, "--start", "fresh"]
    assert "state='scrap'" in cli("solve", model, *flags, "--out", policy).out
    assert pl.read_parquet(policy).rows() == [("fresh", "run", 1), ("worn", "fix", 1)]
    again = cli("solve", model, *flags, "--policy", policy, "--format", "json").json
    assert again["start_value"] == approx((10 - 0.27 * 5) / (1 - 0.63 - 0.27 * 0.9))


@pytest.mark.parametrize("start", ["13,2,true", "13, 2, 1"])
def test_a_start_of_several_columns(cli, start):
    flags = ["--policy", "stick-20", "--start", start, "--format", "json"]
    assert cli("solve", "blackjack", *flags).json["start_value"] == approx(-0.277204, abs=5e-7)


def test_bad_input_exits_with_2_and_writes_nothing(cli, tmp_path):
    model, out = tmp_path / "model.csv", tmp_path / "policy.csv"
    for text, flags, message in [
        (MODEL, [], "unbounded"),
        (MODEL, ["--gamma", 2], "gamma must be"),
        (MODEL.replace("70%", "60%"), [], "state='fresh', action='run' sum to 0.9"),
    ]:
        model.write_text(text)
        outcome = cli("solve", model, *flags, "--out", out)
        assert (outcome.code, outcome.out) == (2, "")
        assert message in outcome.err
    assert not out.exists()
    assert "also an input" in cli("solve", model, "--out", model).err
    assert "'gridworld'" in cli("solve", "gridwrld").err
