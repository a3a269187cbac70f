"""A simulated log serves as it is, with its state columns and its γ. Truths come from `solve`."""

import polars as pl
import pytest

import offpolicy as op

# A machine of two parts that never stops. Its γ, state and action are all unlike the defaults.
ROWS = [
    row
    for worn in (0, 1)
    for hot in (False, True)
    for row in [
        (worn, hot, "run", worn, True, 0.7, 5.0 - 3 * worn - hot),
        (worn, hot, "run", 1, hot, 0.3, 4.0 - 3 * worn),
        (worn, hot, "fix", 0, False, 1.0, 1.0),
    ]
]
SCHEMA = ["worn", "hot", "move", "next_worn", "next_hot", "probability", "reward"]
MACHINE = op.Model(pl.DataFrame(ROWS, SCHEMA, orient="row"), gamma=0.6, action="move")
POLICY = op.policies.epsilon_greedy(op.solve(MACHINE), 0.4, action="move")
TRUTH = op.solve(MACHINE, policy=POLICY)
LOG = op.simulate(MACHINE, episodes=3000, seed=0)


def assert_values(found, truth=TRUTH, keys=("worn", "hot"), tolerance=0.05):
    both = found.join(truth.values, on=keys, suffix="_true")
    assert both.height == found.height > 0
    assert both["value"].to_list() == pytest.approx(both["value_true"].to_list(), abs=tolerance)


def assert_covers(row, truth=TRUTH.start_value):
    assert row["lower"] < truth < row["upper"] < row["lower"] + 1


@pytest.mark.parametrize("ending", [None, "parquet", "csv", "jsonl", "arrow"])
def test_in_python(tmp_path, ending):
    log = LOG
    if ending:
        op.simulate(MACHINE, episodes=3000, seed=0, out=(log := tmp_path / f"log.{ending}"))
    result = op.evaluate(log, {"new": POLICY})
    assert result.gamma == 0.6
    assert_covers(result.headlines.row(1, named=True))
    assert_values(op.values(log, POLICY).values)


def test_by_the_command_and_in_a_job(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MACHINE.save("machine.parquet")
    POLICY.write_csv("new.csv")
    cli("simulate", "machine.parquet", "--episodes", 6000, "--seed", 1, "--out", "log.csv")
    cli("split", "log.csv", "--holdout", 0.5, "--train", "a.parquet", "--test", "b.parquet")
    asked = "b.parquet", "--policy", "new.csv", "--format", "json"
    estimates = pl.DataFrame(cli("evaluate", *asked).json["estimates"])
    assert_covers(estimates.filter("headline", policy="new").row(0, named=True))
    assert_values(pl.DataFrame(cli("values", *asked).json["values"]))
    assert cli("annotate", *asked, "--out", "steps.parquet").json["gamma"] == 0.6
    (tmp_path / "job.toml").write_text(
        'logs = "b.parquet"\nout = "o"\npolicies = {new = "new.csv"}'
    )
    assert_covers(op.run("job.toml").headlines.row(1, named=True))


def test_learning_and_fitting_take_the_gamma_too():
    best = op.solve(MACHINE)
    learned = op.learn(LOG, method="model")
    assert learned.gamma == 0.6
    assert op.solve(MACHINE, policy=learned.policy).start_value == pytest.approx(best.start_value)
    assert_values(op.solve(op.Model.from_logs(LOG)).values, best)


def test_blackjack_needs_no_state_columns_and_gets_no_gamma_column():
    log = op.simulate("blackjack", episodes=40_000, seed=0)
    policy = op.Model("blackjack").policies["stick-17"]
    truth = op.solve("blackjack", policy=policy)
    assert log.columns[-1] == "next_usable_ace"
    assert_covers(op.evaluate(log, policy).headlines.row(1, named=True), truth.start_value)
    found = op.values(log, policy).values.filter(pl.col("ess") > 150)
    assert_values(found, truth, ("player", "dealer", "usable_ace"), 0.25)


def test_a_function_with_a_tuple_for_its_state():
    def count(state, action):
        return ((state[0] + 1, action) if state[0] < 2 else None), 1.0

    log = op.simulate(count, actions=[0, 1], start=(0, 0), episodes=20, gamma=0.5, seed=0)
    found = op.values(log).values
    assert dict(found["state_0", "value"].rows()) == {0: 1.75, 1: 1.5, 2: 1.0}


def test_what_is_named_wins():
    undiscounted = LOG.group_by("episode").agg(pl.sum("reward"))["reward"].mean()
    assert op.evaluate(LOG, gamma=1).headlines["value"].item() == pytest.approx(undiscounted)
    assert op.scan_logs(LOG, state="worn").labels("state") == ["worn"]
    assert not op.scan_logs(LOG, features=["worn", "hot"]).has("state")
    with pytest.raises(op.LogError, match="Monte Carlo needs whole returns"):
        op.values(LOG, method="mc")


def test_the_average_reward_sets_the_gamma_aside():
    options = {"objective": "average"}
    result = op.evaluate(LOG, {"new": POLICY}, assume="markov", **options)
    truth = op.solve(MACHINE, policy=POLICY, **options).start_value
    assert_covers(result.headlines.row(1, named=True), truth)


def test_another_log_with_a_next_column_gets_no_state():
    assert not op.scan_logs(LOG.drop("next_hot")).has("state")


def test_logs_of_two_gammas_are_refused():
    other = op.simulate(MACHINE, episodes=10, gamma=0.5, seed=0)
    log = pl.concat([LOG, other.with_columns(pl.col("episode") + 3000)])
    with pytest.raises(op.OptionError, match=r"gamma of 0\.5, 0\.6"):
        op.evaluate(log)
    assert op.evaluate(log, gamma=0.5).gamma == 0.5


def test_a_part_that_is_called_state_is_not_the_whole_state():
    def count(state, action):
        return ((0, state[1] + 1) if state[1] < 2 else None), 1.0

    names = ["state", "phase"]
    log = op.simulate(count, actions=[0], start=(0, 0), state=names, episodes=2, seed=0)
    assert op.values(log).values["phase", "value"].rows() == [(0, 3), (1, 2), (2, 1)]
    assert op.scan_logs(LOG.with_columns(state="worn")).labels("state") == ["state"]
