"""Published answers, from public logs as they come."""

import polars as pl
import pytest

import offpolicy as op
from tests.samples import row

ROLES = {
    "state": "position",
    "action": "item_id",
    "reward": "click",
    "propensity": "propensity_score",
}


def test_the_open_bandit_command_gives_the_published_value(public_data, cli):
    folder = public_data / "open-bandit"
    flags = [word for role, column in ROLES.items() for word in (f"--{role}", column)]
    policy = f"bts={folder / 'bts_policy_all.csv'}"
    result = cli(
        "evaluate",
        folder / "random_all.csv",
        "--bandit",
        *flags,
        "--policy",
        policy,
        "--format",
        "json",
    ).json
    values = {found["estimator"]: found["value"] for found in result["estimates"]}
    assert values == pytest.approx({"mean": 0.0038, "ois": 0.00455288, "wis": 0.00477583}, abs=5e-9)
    assert result["diagnostics"][1]["ess"] == pytest.approx(1639.50, abs=0.005)


@pytest.mark.parametrize(
    ("name", "items", "ois", "wis", "ess"),
    [
        ("bts_all", 80, 0.00235964, 0.00233371, 340.38),
        ("bts_women", 46, 0.00743758, 0.00237305, 2.08),
    ],
)
def test_a_uniform_target_on_open_bandit_logs(public_data, name, items, ois, wis, ess):
    logs = op.scan_logs(public_data / "open-bandit" / f"{name}.csv", bandit=True, **ROLES)
    for uniform in (
        pl.lit(1 / items),
        pl.DataFrame({"item_id": range(items), "probability": 1 / items}),
    ):
        result = op.evaluate(logs, uniform)
        assert [row(result, e)["value"] for e in ("ois", "wis")] == pytest.approx(
            [ois, wis], abs=5e-9
        )
        assert result.diagnostics["ess"][1] == pytest.approx(ess, abs=0.005)
        assert (row(result)["verdict"] == "insufficient") == (name == "bts_women")


@pytest.mark.parametrize(("gamma", "mean"), [(1.0, 197), (0.99, 86.038314)])
def test_rllib_shards(public_data, gamma, mean):
    folder = public_data / "rllib" / "cartpole_shards"
    logs = op.scan_logs(
        folder, episode="eps_id", reward="rewards", terminated="dones", batch_rows=1000
    )
    result = op.evaluate(logs, gamma=gamma)
    assert (result.episodes, result.steps) == (21, 4137)
    assert row(result, policy="logged")["value"] == pytest.approx(mean, abs=1e-6)


def test_a_folder_as_spark_wrote_it(public_data):
    folder = public_data / "reagent" / "spark_output"
    result = op.evaluate(op.scan_logs(folder, episode="mdp_id", time="sequence_number"))
    assert (result.episodes, result.steps) == (18, 323)
    assert row(result, policy="logged")["value"] == pytest.approx(323 / 18)
    with pytest.raises(op.LogError, match="'step'"):
        op.evaluate(op.scan_logs(folder, episode="mdp_id"))
