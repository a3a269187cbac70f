"""Several metrics, baselines, segments, rankings and plans."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import offpolicy as op
from offpolicy import Metric
from offpolicy.policies import always, probabilities

RNG = np.random.default_rng(0)
ACTION = RNG.integers(2, size=4000)
LOG = pl.DataFrame(
    {
        "action": ACTION,
        "shop": RNG.integers(2, size=4000),
        "spend": RNG.gamma(2, 1 + 0.5 * ACTION),
        "click": RNG.random(4000) < 0.2 + 0.1 * ACTION,
        "left": RNG.random(4000) < 0.05 + 0.05 * ACTION,
        "calm": RNG.normal(size=4000),
    }
)
LEAN = probabilities({1: 0.8}, rest=0)
WEIGHTS = np.where(ACTION == 1, 1.6, 0.4)
METRICS = {
    "spend": "spend",
    "left": Metric("left", lower_is_better=True),
    "per click": Metric("spend", per="click"),
    "high": Metric("spend", quantile=0.9),
    "low": Metric("spend", cvar=0.1),
}


def scan(log=LOG, **options):
    return op.scan_logs(log, **{"bandit": True, "propensity": 0.5} | options)


def own(metric, log=LOG, **options):
    return op.evaluate(scan(log), LEAN, metrics={"m": metric}, **options).headlines.row(
        1, named=True
    )


def numbers(table):
    return table.select(pl.selectors.float()).fill_null(0).to_numpy()


@pytest.mark.parametrize("options", [{}, {"by": "shop"}, {"cluster": pl.col("calm").round(2)}])
@pytest.mark.parametrize("steps", [1, 2])
def test_each_metric_of_a_joint_run_equals_its_own(options, steps):
    log = LOG.with_columns(episode=pl.int_range(pl.len()) // steps, state=pl.col("shop"))
    log = log.with_columns(pl.col("shop", "calm").first().over("episode"))
    joint = op.evaluate(
        scan(log, bandit=False, batch_rows=1500), [LEAN, always(0)], metrics=METRICS, **options
    )
    for name, metric in METRICS.items():
        alone = op.evaluate(
            scan(log, bandit=False), [LEAN, always(0)], metrics={name: metric}, **options
        )
        for table in ("estimates", "comparisons"):
            found, expected = (
                getattr(result, table).filter(metric=name) for result in (joint, alone)
            )
            assert numbers(found) == pytest.approx(numbers(expected), rel=1e-7, abs=1e-9)


def test_a_metric_equals_the_same_column_as_the_reward():
    expected = op.evaluate(scan(reward="spend"), LEAN)
    assert op.evaluate(scan(), LEAN, metrics="spend").estimates.equals(expected.estimates)


def test_a_ratio_has_the_delta_methods_error():
    a, b = WEIGHTS * LOG["spend"].to_numpy(), WEIGHTS * LOG["click"].to_numpy()
    found, ratio = own(METRICS["per click"]), a.sum() / b.sum()
    assert found["value"] == pytest.approx(ratio)
    assert found["std_error"] == pytest.approx(np.std(a - ratio * b, ddof=1) * 4000**0.5 / b.sum())
    assert found["lower"] < 2.8 / 0.28 < found["upper"]


@pytest.mark.parametrize("level", [0.05, 0.5, 0.97])
def test_a_quantile_is_numpys_weighted_one(level):
    found = own(Metric("calm", quantile=level))
    assert found["value"] == np.quantile(LOG["calm"], level, weights=WEIGHTS, method="inverted_cdf")
    error = np.sqrt(level * (1 - level) * np.mean(WEIGHTS**2) / 4000) / norm.pdf(norm.ppf(level))
    assert found["upper"] - found["lower"] == pytest.approx(3.92 * error, rel=0.3)


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_cvar_is_the_mean_of_the_worst(lower_is_better):
    order = np.argsort(LOG["spend"].to_numpy() * (-1 if lower_is_better else 1))
    taken = np.diff(np.minimum(WEIGHTS[order].cumsum() / WEIGHTS.sum(), 0.1), prepend=0)
    expected = taken @ LOG["spend"].to_numpy()[order] / 0.1
    assert own(Metric("spend", cvar=0.1, lower_is_better=lower_is_better))[
        "value"
    ] == pytest.approx(expected)


def test_a_long_log_gives_its_quantile_on_a_grid():
    values = np.random.default_rng(1).normal(1e9, 1, 60_000)
    found = op.evaluate(
        scan(pl.DataFrame({"x": values}), batch_rows=20_000), metrics=Metric("x", quantile=0.9)
    )
    assert found.headlines["value"].item() == pytest.approx(
        np.quantile(values, 0.9), abs=0.003, rel=0
    )


@pytest.mark.parametrize(("beyond", "verdict"), [(8, True), (13, False)])
def test_too_thin_a_tail_is_withheld(beyond, verdict):
    result = op.evaluate(scan(), metrics=Metric("calm", quantile=1 - beyond / 4000))
    assert (result.headlines["verdict"].item() == "insufficient") == verdict


@pytest.mark.parametrize(
    ("guardrail", "decision", "words"),
    [
        (Metric("left", lower_is_better=True), "worse", "fails a guardrail"),
        (Metric("left", lower_is_better=True, margin=0.015), "undecided", "margin of 1.5 points"),
        (Metric("left", lower_is_better=True, margin=0.03), "better", "is safe in 'guard'"),
        (Metric("calm"), "undecided", "may harm 'guard'"),
        (Metric("click"), "better", "is safe in 'guard'"),
    ],
)
def test_one_decision_over_all_metrics(guardrail, decision, words):
    result = op.evaluate(scan(), LEAN, metrics={"spend": "spend", "guard": guardrail})
    assert result.decisions.row(0)[2:] == (decision, None if decision == "better" else "guard")
    assert words in result.summary()
    assert words.replace("'", "&#39;") in op.render_report(result).split("</h1>")[0]


def test_more_of_a_bad_thing_is_worse_and_rates_are_in_percent():
    result = op.evaluate(scan(), always(1), metrics={"left": METRICS["left"]})
    lift, rate = result.lifts.row(0, named=True), LOG.filter(action=1)["left"].mean()
    assert (lift["decision"], lift["no_worse"], lift["difference"] > 0) == ("worse", False, True)
    assert f"{100 * rate:.2f}"[:4] in result.summary()
    assert "% of rows" in result.summary()


def test_a_baseline_is_on_the_other_side_of_every_lift():
    policies = {"new": always(1), "old": always(0)}
    plain, based = (op.evaluate(scan(reward="spend"), policies, baseline=b) for b in (None, "old"))
    assert based.lifts["policy"].to_list() == ["new", "logged"]
    old, new = (LOG.filter(action=k)["spend"].mean() for k in (0, 1))
    assert based.lifts["relative"].to_list() == pytest.approx(
        [new / old - 1, LOG["spend"].mean() / old - 1]
    )
    turned = plain.lifts.filter(policy="old").row(0, named=True)
    assert based.lifts["lower", "upper"].row(1) == pytest.approx(
        (-turned["upper"], -turned["lower"])
    )
    assert based.summary().startswith("'new' is better than 'old'")
    assert based.plot() is not None


@pytest.mark.parametrize(("lift", "differs"), [(pl.lit(0.14), False), (pl.col("shop") * 0.4, True)])
def test_segments_come_with_the_whole_and_are_named_only_if_they_differ(lift, differs):
    logs = scan(reward=pl.col("calm") + lift * pl.col("action"))
    result = op.evaluate(logs, always(1), by="shop")
    assert numbers(result.overall.estimates) == pytest.approx(
        numbers(op.evaluate(logs, always(1)).estimates)
    )
    assert "better" in result.lifts["decision"]
    assert (result.heterogeneity["differs"].item(), "Better for" in result.summary()) == (
        differs,
        differs,
    )
    (one, first), (two, second) = result.lifts["difference", "std_error"].rows()
    z = abs(one - two) / np.hypot(first, second)
    assert norm.isf(result.heterogeneity["p_value"].item() / 2) == pytest.approx(z, rel=0.08)


def test_many_equal_candidates_are_ranked_and_none_is_flattered():
    log = LOG.with_columns(state=pl.int_range(pl.len()) % 30)
    tables = {
        f"p{k}": pl.DataFrame({"state": range(30), "action": RNG.integers(2, size=30)})
        for k in range(30)
    }
    result = op.evaluate(scan(log, reward="calm"), tables)
    assert result.ranking["rank"].to_list() == list(range(1, 31))
    assert result.ranking["expected"][0] < 0.6 * result.ranking["difference"].max()
    assert result.summary().count("\n\n") == 3
    best = result.headlines.sort("value").row(-1, named=True)
    assert best["value"] - best["lower"] == pytest.approx(
        norm.isf(0.025 / 30) * best["std_error"], rel=0.06
    )


def test_plan_agrees_with_the_textbook():
    """A half of the rows less all of them varies by σ² / n."""
    result = op.evaluate(scan(reward="calm"), always(1))
    assert result.plan(lift=0.01)["episodes"].item() == pytest.approx(2.8016**2 / 0.01**2, rel=0.06)
    assert result.plan(0.01, power=0.5)["episodes"].item() == pytest.approx(
        1.96**2 / 0.01**2, rel=0.06
    )
    assert result.plan(lift=1)["more"].item() == 0
    assert (
        op.evaluate(scan(LOG.head(20), reward="calm"), always(1)).plan(0.1)["episodes"].item()
        is None
    )


def test_plan_allows_for_the_variance_that_a_rate_gains():
    """The policy's half of the rows would click at 7%, and its gap to all rows varies by pq / n."""
    log = pl.concat([LOG.with_columns(click=pl.col("calm") > norm.isf(0.05))] * 10)
    planned = op.evaluate(scan(log, reward="click"), always(1)).plan(lift=0.02)["episodes"].item()
    assert planned == pytest.approx(2.8016**2 * 0.07 * 0.93 / 0.02**2, rel=0.25)


def test_a_ranking_shows_the_decision_over_all_metrics():
    policies = {str(p): probabilities({1: p}, rest=0) for p in (0.6, 0.7, 0.8, 0.9, 0.95, 1.0)}
    result = op.evaluate(
        scan(), policies, metrics={name: METRICS[name] for name in ("spend", "left")}
    )
    assert result.ranking["decision"].to_list() == ["worse"] * 6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda: {"metrics": Metric("spend", per="click", quantile=0.5)}, "only one of"),
        (lambda: {"metrics": Metric("spend", quantile=95)}, "between 0 and 1"),
        (lambda: {"metrics": Metric("spend", margin=-1)}, "0 or more"),
        (lambda: {"metrics": Metric("spend", per="calm")}, "never negative"),
        (lambda: {"metrics": ["spend", Metric("spend", cvar=0.1)]}, "one name"),
        (lambda: {"metrics": "spent"}, "no column 'spent'"),
        (lambda: {"metrics": "click", "by": "click"}, "names the metric"),
        (lambda: {"metrics": "spend", "by": pl.col("spend") > 1}, "names the metric"),
        (lambda: {"metrics": {"m": pl.col("spend") > 1}, "by": "Spend"}, "names the metric"),
        (lambda: {"metrics": "spend", "by": pl.col("action") == 1}, "names the action"),
        (lambda: {"metrics": Metric("spend", reward_range=(0, 1))}, "outside the reward_range"),
        (lambda: {"metrics": ["spend", "calm"], "q_hat": "calm", "v_hat": "calm"}, "one outcome"),
        (lambda: {"metrics": "spend", "baseline": "olde"}, "baseline"),
    ],
)
def test_what_has_no_meaning_is_refused(options, words):
    with pytest.raises(op.InputError, match=words):
        op.evaluate(scan(), LEAN, **options())


def test_a_policy_may_not_read_a_metric():
    with pytest.raises(op.OptionError, match="reads 'click', which is the logged metric"):
        op.evaluate(scan(), op.policies.chosen(pl.col("click").cast(int)), metrics="click")


def test_a_price_may_not_be_worked_out_from_the_logged_one():
    logs = scan(action="calm", reward="spend", density=True)
    with pytest.raises(op.OptionError, match="reads 'calm', which is the logged action"):
        op.evaluate(logs, op.policies.chosen(pl.col("calm") * 1.1), bandwidth="auto")


@pytest.mark.parametrize("metric", ["spend", pl.sql_expr("spend / 100")])
def test_where_may_not_select_by_a_metric(metric):
    with pytest.raises(op.OptionError, match="where reads the metric 'spend'"):
        op.evaluate(scan(where="spend > 1"), LEAN, metrics={"m": metric})


@pytest.mark.parametrize(
    ("packed", "part"),
    [
        (pl.struct("spend", "shop"), lambda name, _: pl.col("event").struct.field(name)),
        (pl.concat_list("spend", "shop"), lambda _, place: pl.col("event").list.get(place)),
        (
            pl.struct("spend", "shop").struct.json_encode(),
            lambda name, _: pl.col("event").str.json_path_match(f"$.{name}").cast(float),
        ),
    ],
)
def test_another_part_of_the_outcomes_column_may_select(packed, part):
    log, spend, shop = LOG.select("action", event=packed), part("spend", 0), part("shop", 1)
    logs = scan(log, reward=spend, where=shop == 1)
    found = op.evaluate(logs, LEAN, by=shop.alias("shop"), estimators="wis").headlines["value"]
    kept = LOG["shop"].to_numpy() == 1
    assert found[-1] == pytest.approx(np.average(LOG["spend"], weights=WEIGHTS * kept))
    with pytest.raises(op.OptionError, match="names the reward"):
        op.evaluate(logs, LEAN, by=spend > 1)


def test_the_command_takes_metrics(cli, tmp_path):
    LOG.write_csv(path := tmp_path / "log.csv")
    flags = [
        "--bandit",
        "--propensity",
        "0.5",
        "--always",
        "1",
        "--format",
        "json",
        "--metric",
        "spend",
    ]
    done = cli(
        "evaluate",
        path,
        *flags,
        "--metric",
        "churn=left,lower-is-better,margin=0.1",
        "--metric",
        "p9=spend,quantile=0.9",
    )
    metrics = {
        "spend": "spend",
        "churn": Metric("left", lower_is_better=True, margin=0.1),
        "p9": METRICS["high"],
    }
    expected = op.evaluate(scan(), always(1), metrics=metrics)
    assert [row["lower"] for row in done.json["comparisons"]] == pytest.approx(
        expected.comparisons["lower"].to_list()
    )
    assert done.json["decisions"][0]["decision"] == "better"
    assert "cannot be 'much'" in cli("evaluate", path, *flags, "--metric", "left,margin=much").err
