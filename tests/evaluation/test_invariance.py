"""How a log is stored never changes a result."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import offpolicy as op
from offpolicy.evaluation import fitting, work
from offpolicy.logs.shuffle import tasks
from tests.samples import assert_same_result, example, row, shuffled

LAYOUTS = {
    "ordered": lambda log: log,
    "reversed": lambda log: log.reverse(),
    "shuffled": shuffled,
    "interleaved": lambda log: log.sort(pl.col("episode") + 3 * pl.col("step")),
    "stragglers": lambda log: log.sort(
        (pl.col("episode") % 9 == 0) & (pl.col("step") > 0), maintain_order=True
    ),
}


@settings(max_examples=25)
@given(
    st.integers(0, 1000),
    st.sampled_from(list(LAYOUTS)),
    st.lists(st.floats(0, 1), max_size=4),
    st.sampled_from([23, 100, 10_000]),
    st.sampled_from([{}, {"by": "group"}, {"cluster": "user"}, {"by": "group", "cluster": "user"}]),
    st.booleans(),
)
def test_order_files_and_batches_change_nothing(seed, layout, cuts, batch_rows, options, as_text):
    log, policy, _ = example(seed, episodes=150)
    log = log.with_columns(group=pl.col("episode") // 75, user=pl.col("episode") // 2)
    stored = LAYOUTS[layout](log)
    if as_text:
        log, stored = (
            f.with_columns(pl.format("episode no. {}", pl.col("episode") ** 3))
            for f in (log, stored)
        )
    with tempfile.TemporaryDirectory() as folder:
        edges = sorted([0, log.height, *(int(cut * log.height) for cut in cuts)])
        for number, (start, stop) in enumerate(pairwise(edges)):
            stored[start:stop].write_parquet(Path(folder) / f"{number}.parquet")
        found = op.evaluate(
            op.scan_logs(folder, batch_rows=batch_rows), policy, gamma=0.9, **options
        )
    assert_same_result(found, op.evaluate(log, policy, gamma=0.9, **options))


def test_an_episode_longer_than_many_batches_counts_once():
    log = pl.DataFrame({"episode": [0] * 3 + [1] * 40 + [2] * 2, "reward": 1})
    result = op.evaluate(op.scan_logs(log, batch_rows=4))
    assert (result.episodes, row(result, policy="logged")["value"]) == (3, 15)


@pytest.mark.parametrize("breaks", [False, True])
def test_a_repartition_on_disk_is_right_and_leaves_nothing(tmp_path, monkeypatch, breaks):
    monkeypatch.setattr(tasks, "_ROWS_DEALT_IN_MEMORY", 0)
    log, policy, _ = example()
    stored = shuffled(log.vstack(log.head(1)) if breaks else log)
    logs = op.scan_logs(stored, batch_rows=200, scratch=tmp_path)
    if breaks:
        with pytest.raises(op.LogError, match="repeats"):
            op.evaluate(logs, policy)
    else:
        assert_same_result(op.evaluate(logs, policy), op.evaluate(log, policy))
    assert not list(tmp_path.iterdir())


def test_a_log_large_enough_for_polars_to_reorder():
    log, policy, _ = example(episodes=100_000)
    found = op.evaluate(op.scan_logs(shuffled(log).lazy(), batch_rows=70_000), policy)
    assert_same_result(found, op.evaluate(log, policy))


def test_fewer_buckets_do_not_depend_on_the_batches():
    log, policy, _ = example(episodes=3000, longest=12)
    log = log.with_columns(group=pl.col("episode") // 15)
    found = op.evaluate(op.scan_logs(log, batch_rows=4000), policy, by="group")
    assert_same_result(found, op.evaluate(log, policy, by="group"))


def test_an_expression_across_rows_sees_the_whole_log():
    log = pl.DataFrame({"x": np.arange(100.0)})
    logs = op.scan_logs(log, bandit=True, reward=pl.col("x") / pl.col("x").max(), batch_rows=10)
    assert row(op.evaluate(logs), policy="logged")["value"] == pytest.approx(0.5)


def test_every_way_to_give_the_logger_agrees():
    log, policy, logger = example()
    bare = log.drop("propensity")
    expected = op.evaluate(log, policy).estimates["value"].to_list()
    for logs in (
        op.scan_logs(bare, behavior=logger),
        op.scan_logs(log, behavior=logger, propensity="propensity"),
        op.scan_logs(log, log_propensity=pl.col("propensity").log()),
        bare.with_columns(log_propensity=log["propensity"].log()),
    ):
        assert op.evaluate(logs, policy).estimates["value"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"by": "shop"}, {"cluster": "group"}])
@pytest.mark.parametrize(
    "asked",
    [{}, {"estimators": ["wdr", "dr", "model", "magic"]}, {"q_hat": "q_hat", "v_hat": "v_hat"}],
)
def test_a_one_step_log_is_the_same_as_a_bandit_in_any_order(options, asked):
    log, policy, _ = example(episodes=900, longest=1)
    log = log.with_columns(shop=pl.col("episode") % 2, group=pl.col("episode") // 3)
    bandit = op.scan_logs(shuffled(log).drop("episode"), bandit=True, batch_rows=200)
    one, other = (op.evaluate(logs, policy, **options, **asked) for logs in (log, bandit))
    for name in ("estimates", "comparisons", "diagnostics", "ess_by_step"):
        assert_frame_equal(one.tables()[name], other.tables()[name], rel_tol=1e-7)


def test_many_policies_in_little_memory_change_nothing(monkeypatch):
    log = example(episodes=600)[0]
    policies = {str(n): example(seed=n)[1] for n in range(5)}
    expected = op.evaluate(log, policies)
    monkeypatch.setattr(work, "_MOST_WEIGHTS", 1000)
    monkeypatch.setattr(fitting, "_MOST_PREDICTOR_SIZE", 1000)
    assert_same_result(op.evaluate(log, policies), expected)


@pytest.mark.parametrize("extreme", [1.0, 1e-30, 1e-200, 0.0])
@pytest.mark.parametrize("side", ["target", "propensity"])
def test_products_of_ratios_equal_sums_of_their_logarithms(side, extreme):
    """Enough rows for doubling, with weights that floats hold, that they lose, and that are 0."""
    log, _, _ = example(episodes=1500, longest=9)
    factor = pl.when(pl.col("step").is_in([1, 2])).then(extreme or float(side != "target"))
    log = log.with_columns(pl.col(side) * factor.otherwise(1.0)).drop("action")
    logarithms = log.with_columns(log_propensity=pl.col("propensity").log()).drop("propensity")
    assert_same_result(*(op.evaluate(each, pl.col("target")) for each in (log, logarithms)))


@pytest.mark.parametrize("factor", [1.0, 0.8, 1.1])
def test_audits_by_pair_equal_audits_by_row(factor):
    """A batch with fewer rows than the table has pairs is audited row by row."""
    log, policy, _ = example(episodes=2000)
    log = log.with_columns(pl.col("propensity") * factor)
    unvisited = policy.join(pl.select(more=pl.int_range(1, 2000)), how="cross")
    large = pl.concat(
        [policy, unvisited.with_columns(pl.col("state") + 100 * pl.col("more")).drop("more")]
    )
    reasons = [row(op.evaluate(log, each, estimators="wis"))["reason"] for each in (policy, large)]
    assert reasons[0] == reasons[1]
    assert ("propensities" in (reasons[0] or "")) == (factor != 1)


def test_a_large_table_that_lists_few_pairs_raises_no_false_alarm():
    """Its index has no pairs for the actions that a state's rows of the table leave out."""
    rng, states = np.random.default_rng(0), np.arange(3000)
    state, action = rng.choice(states, 20_000), rng.integers(100, size=20_000)
    reward = (action == state % 100) + rng.normal(size=20_000)
    log = pl.DataFrame({"state": state, "action": action, "reward": reward})
    policy = pl.DataFrame({"state": states, "action": states % 100})
    found = row(op.evaluate(op.scan_logs(log, bandit=True, propensity=0.01), policy))
    assert found["lower"] < 1 < found["upper"]
