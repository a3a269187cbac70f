import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import offpolicy as op
from tests.tabular.learning import textbook
from tests.tabular.learning.textbook import Episode, Step, episodes, found, frame

OF, FLAG, GAMMA = (
    st.sampled_from(["state", "action"]),
    st.booleans(),
    st.sampled_from([1, 0.9, 0.5]),
)
HAND = ["player", "dealer", "usable_ace"]


def close(expected):
    return pytest.approx(expected, rel=1e-7, abs=1e-7)


def table(log, off=False, rows=9, **options):
    logs = op.scan_logs(frame(log), batch_rows=rows)
    return op.values(logs, pl.col("target") if off else None, **options).values


def agrees(ours, loop, column="value", tolerance=1e-7):
    """The loops also value the rows that are mostly unsupported, which a table may leave null."""
    shares = found(ours, "unsupported") if "unsupported" in ours else {}
    given = found(ours, column)
    expected = {key: loop[key] for key in loop if key in given or shares.get(key, 0) <= 0.5}
    return given == pytest.approx(expected, rel=1e-7, abs=tolerance)


@given(episodes(cuts=True), OF, GAMMA, FLAG, FLAG, FLAG)
def test_monte_carlo_is_its_loop(log, of, gamma, every, off, ordinary):
    options = {"of": of, "gamma": gamma, "drop_truncated": True}
    options["visit"] = "every" if every else "first"
    options["weighting"] = "ordinary" if ordinary else "weighted"
    case = log, of, gamma, every, off, ordinary
    values, errors, sizes = textbook.monte_carlo(*case, inverse=off and of == "action")
    ours = table(log, off, **options)
    assert agrees(ours, values)
    assert agrees(ours, errors, "std_error", 1e-6)
    assert not off or found(ours.filter(pl.col("visits") > 0), "ess") == close(sizes)
    assert agrees(table(log, off, alpha="1/n", **options), textbook.monte_carlo(*case)[0])


@given(episodes(), OF, GAMMA, FLAG)
def test_constant_alpha_is_its_loop(log, of, gamma, every):
    ours = table(log, of=of, gamma=gamma, visit="every" if every else "first", alpha=0.3)
    assert found(ours) == close(textbook.constant_alpha(log, of, gamma, every, 0.3))


@given(episodes(cuts=True), OF, GAMMA, FLAG, st.integers(1, 5))
def test_n_step_is_its_loop(log, of, gamma, off, n):
    ours = table(log, off, method="n-step", of=of, gamma=gamma, alpha=0.2, n=n)
    assert agrees(ours, textbook.n_step(log, of, gamma, off, 0.2, n))


@pytest.mark.parametrize("decay", [0.05, 0.8, 1])
@given(episodes(cuts=True, longest=30), OF, GAMMA, FLAG, FLAG, FLAG)
def test_td_lambda_is_its_loop(decay, log, of, gamma, off, replacing, offline):
    options = {"traces": "replacing" if replacing else "accumulating", "offline": offline}
    ours = table(
        log, off, 99, method="td", of=of, gamma=gamma, alpha=0.02, lambda_=decay, **options
    )
    expected = textbook.td_lambda(log, of, gamma, off, 0.02, decay, replacing, offline)
    assert agrees(ours, expected)


def test_spent_traces_come_back_in_a_long_episode():
    rng = np.random.default_rng(0)
    log = [Episode([Step(int(rng.integers(60)), 0, rng.normal()) for _ in range(3000)])]
    ours = table(log, rows=9999, method="td", gamma=0.9, alpha=0.1, lambda_=0.5)
    assert found(ours) == close(textbook.td_lambda(log, "state", 0.9, False, 0.1, 0.5))


@given(episodes(), OF, GAMMA, FLAG)
def test_reductions(log, of, gamma, off):
    expected = textbook.n_step(log, of, gamma, off, 0.2, 1)
    for shape in ({}, {"n": 1}, {"lambda_": 0}):
        assert agrees(
            table(log, off, method="td", of=of, gamma=gamma, alpha=0.2, **shape), expected
        )
    offline = table(log, method="td", of=of, gamma=gamma, alpha="1/n", lambda_=1, offline=True)
    assert found(offline) == close(textbook.monte_carlo(log, of, gamma, True, False, False)[0])


@given(episodes(cuts=True))
def test_batch_td_is_the_fixed_point_of_its_loop(log):
    log = [episode for episode in log if not episode.cut or episode.after is not None]
    assert agrees(table(log, method="batch-td", gamma=0.8), textbook.batch_td(log, 0.8))


def test_eight_episodes():
    log = [Episode([Step("A", 0, 0), Step("B", 0, 0)])]
    log += [Episode([Step("B", 0, reward)]) for reward in [1] * 6 + [0]]
    assert found(table(log, method="batch-mc")) == close({"A": 0, "B": 0.75})
    assert found(table(log, method="batch-td")) == close({"A": 0.75, "B": 0.75})


def test_example_5_5():
    left = op.Model("infinite-variance").policies["left"]
    logs = [op.simulate("infinite-variance", episodes=20_000, seed=seed) for seed in range(10)]
    assert {op.values(log, left).values["value"].item() for log in logs} == {1.0}
    ordinary = [op.values(log, left, weighting="ordinary").values["value"].item() for log in logs]
    # A reward of variance 1 would leave a spread of 0.007.
    assert np.std(ordinary) > 0.05


@pytest.mark.parametrize("off", [False, True])
def test_blackjack_matches_the_exact_values(off):
    target = op.Model("blackjack").policies["stick-20"]
    log = op.simulate("blackjack", policy=None if off else target, episodes=500_000, seed=1)
    exact = op.solve("blackjack", policy=target).values
    ours = op.values(op.scan_logs(log, state=HAND), target if off else None).values
    both = ours.join(exact, on=HAND)
    scores = (both["value"] - both["value_right"]) / both["std_error"]
    assert both.height == 200
    assert scores.abs().max() < 4.5
    assert 0.85 < scores.std() < 1.15


def test_weighted_beats_ordinary_sampling_on_few_blackjack_episodes():
    runs, size = 100, 10_000
    target = op.Model("blackjack").policies["stick-20"]
    log = op.simulate("blackjack", episodes=runs * size, start=(13, 2, True), seed=2)
    log = log.with_columns(run=pl.col("episode") // size)

    def squared_error(count, weighting):
        logs = op.scan_logs(log.filter(pl.col("episode") % size < count), state=["run", *HAND])
        rows = op.values(logs, target, weighting=weighting).values
        values = rows.filter(player=13, usable_ace=True)["value"].fill_null(0)
        assert len(values) == runs
        return ((values + 0.277204) ** 2).mean()

    assert squared_error(1, "weighted") < squared_error(1, "ordinary") / 3
    assert squared_error(10, "weighted") < squared_error(10, "ordinary")
    assert max(squared_error(size, "weighted"), squared_error(size, "ordinary")) < 0.002


@pytest.mark.parametrize("method", ["mc-incremental", "td", "td-lambda"])
@pytest.mark.parametrize("timed", [False, True])
def test_order_holds_in_every_layout(method, timed):
    log = op.simulate("random-walk", episodes=200, seed=3).sample(fraction=1, shuffle=True, seed=0)
    log = log.with_row_index("row").with_columns(first=pl.col("row").min().over("episode"))
    order = ["first", "step"]
    if timed:
        log = log.with_columns(time=pl.col("episode") * 37 % 50 + pl.col("step"))
        order.insert(0, pl.col("episode") * 37 % 50)
    expected = op.values(log.sort(order).drop("time", strict=False), method=method, alpha=0.2)
    for rows in (100, 10_000):
        ours = op.values(op.scan_logs(log, batch_rows=rows), method=method, alpha=0.2)
        assert_frame_equal(ours.values, expected.values, rel_tol=1e-12)


@pytest.mark.parametrize("method", ["mc-incremental", "td", "td-lambda"])
@pytest.mark.parametrize("policy", [None, pl.lit(0.45)])
def test_carrying_on_equals_one_run(method, policy, tmp_path):
    log, out = op.simulate("random-walk", episodes=60, seed=4), tmp_path / "values.csv"
    options = {"policy": policy, "method": method, "of": "action"}
    op.values(log.filter(pl.col("episode") < 30), out=out, **options)
    later = op.values(log.filter(pl.col("episode") >= 30), initial=out, **options)
    assert_frame_equal(later.values, op.values(log, **options).values, rel_tol=1e-9)


def test_curve_follows_the_values():
    log = op.simulate("random-walk", episodes=50, seed=5)
    truth = op.solve("random-walk", policy="uniform")
    options = {"method": "td", "alpha": 0.1, "initial": 0.5}
    curve = op.values(op.scan_logs(log, batch_rows=64), curve=20, reference=truth, **options).curve
    early = op.values(log.filter(pl.col("episode") < 40), **options).values["value"].to_numpy()
    assert curve["episodes"].to_list() == [20, 40, 50]
    assert curve["start_value"][1] == close(early[2])
    assert curve["rmse"][1] == close(np.sqrt(np.mean((early - np.arange(1, 6) / 6) ** 2)))


@given(
    st.lists(st.tuples(st.sampled_from([0, 5, -3, 2**40]), st.text("ab", max_size=3)), min_size=1)
)
def test_keys_that_turn_up_late(keys):
    log = pl.DataFrame(keys, ["x", "y"], orient="row").with_columns(reward=pl.int_range(pl.len()))
    log = log.with_columns(z=pl.col("x") / 8, day=(pl.col("x") % 7).cast(pl.Date))
    state = ["x", "y", "z", "day"]
    ours = op.values(op.scan_logs(log, bandit=True, state=state, batch_rows=3)).values
    expected = log.group_by(state).agg(value=pl.col("reward").mean()).sort(state)
    assert_frame_equal(ours.select(*state, "value"), expected)


@pytest.mark.parametrize("method", ["mc", "batch-td"])
def test_a_sample_weight_counts_as_copies(method):
    log = op.simulate("random-walk", episodes=40, seed=6)
    twice = pl.col("episode") % 3 == 0
    copies = pl.concat([log, log.filter(twice).with_columns(pl.col("episode") + 100)])
    ours = op.values(log.with_columns(sample_weight=1 + twice), method=method)
    assert found(ours.values) == close(found(op.values(copies, method=method).values))


def test_extreme_weights_and_rewards_keep_their_digits():
    log = [
        Episode([Step(t, 0, (1e9 + end) * (t == 1999), 0.5, 1.0) for t in range(2000)])
        for end in (0, 1, 2)
    ]
    first = table(log, True, 2500).select("value", "visits", "std_error", "ess").row(0)
    assert first == pytest.approx((1e9 + 1, 3, 3**-0.5, 3), rel=1e-9)
    assert table(log, True, 2500, alpha="1/n")["value"][0] == pytest.approx(1e9 + 1, abs=1e-3)


def test_truncated_episodes():
    log = op.simulate("gridworld", episodes=30_000, max_steps=5, seed=7)
    exact = found(op.solve("gridworld", policy="uniform").values)
    for method in ("td", "batch-td"):
        ours = found(op.values(log, method=method).values)
        assert ours == pytest.approx({state: exact[state] for state in range(1, 15)}, rel=0.08)
    with pytest.raises(op.LogError, match="Monte Carlo needs whole returns"):
        op.values(log)
    with pytest.raises(op.LogError, match="differs from the state of the following row"):
        op.values(log.with_columns(pl.col("next_state") + 1), method="td")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method td --alpha 0", "alpha must be"),
        ("--method td --alpha nan", "alpha must be"),
        ("--method td --lambda 1.5", "lambda must be"),
        ("--method td --n 0", "n must be"),
        ("--method batch-td --alpha 0.1", "no use for alpha"),
        ("--method td --lambda 1 --alpha 1", "diverged"),
    ],
)
def test_bad_options(cli, tmp_path, flags, message):
    op.simulate("gridworld", episodes=300, seed=0, out=tmp_path / "log.parquet")
    outcome = cli("values", tmp_path / "log.parquet", "--out", tmp_path / "v.csv", *flags.split())
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "v.csv").exists()


def test_command(cli, tmp_path):
    op.simulate("random-walk", episodes=4000, seed=0, out=tmp_path / "log.csv")
    rows = cli("values", tmp_path / "log.csv", "--format", "json").json["values"]
    assert [row["value"] for row in rows] == pytest.approx(np.arange(1, 6) / 6, abs=0.03)


def test_batch_td_gives_a_policy_its_value_in_the_fitted_model():
    log = op.simulate("random-walk", episodes=300, seed=8).drop("propensity")
    policy = pl.DataFrame({"action": ["left", "right"], "probability": [0.4, 0.6]})
    # The gambler's ruin; moves are certain, so the fitted model is the true one.
    exact = {state: (1 - (2 / 3) ** k) / (1 - (2 / 3) ** 6) for k, state in enumerate("ABCDE", 1)}
    assert found(op.values(log, policy, method="batch-td").values) == close(exact)
    jumping = pl.DataFrame({"action": ["left", "right", "up"], "probability": [0.2, 0.3, 0.5]})
    partial = op.values(log, jumping, method="batch-td")
    # u = 0.5 + 0.2 u(left) + 0.3 u(right), and 0 beyond either end.
    chances = np.linalg.solve(np.eye(5) - 0.2 * np.eye(5, k=-1) - 0.3 * np.eye(5, k=1), [0.5] * 5)
    assert partial.values["unsupported"].to_list() == close(chances)
    assert "never shows" in partial.summary()
