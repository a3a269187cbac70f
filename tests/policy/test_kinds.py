"""Each kind of policy against a plain function from a row to the probability of every action."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.cache.entries import Cache
from offpolicy.policy.deterministic import always, chosen, matched
from offpolicy.policy.kinds import ProbabilityColumn
from offpolicy.policy.names import named_policies
from offpolicy.policy.per_action import probabilities, scores
from offpolicy.policy.weighting import Weighting

GAMMA = 0.9
TABLE = {0: {0: 0.5, 1: 0.25, 3: 0.25}, 1: {1: 0.5, 2: 0.5}}


def table_of(rows):
    listed = [(state, a, p) for state, own in rows.items() for a, p in own.items()]
    return pl.DataFrame(listed, ["state", "action", "probability"], orient="row")


def mixed(main, among, epsilon):
    return {
        a: (1 - epsilon) * main.get(a, 0) + epsilon * (a in among) / len(among) for a in range(4)
    }


def shares(weights):
    return {action: weight / sum(weights) for action, weight in enumerate(weights)}


def best(values):
    return shares([value == max(values) for value in values])


# The log shows the actions 0, 1 and 2, and never 3.
TARGETS = {
    "always": (always(1), lambda row: {1: 1}),
    "table": (table_of(TABLE), lambda row: TABLE[row["state"]]),
    "chosen": (chosen("pick"), lambda row: {row["pick"]: 1}),
    "exploring": (chosen("pick", 0.3), lambda row: mixed({row["pick"]: 1}, range(3), 0.3)),
    "rest": (probabilities({"1": "p"}, rest=3.0), lambda row: {1: row["p"], 3: 1 - row["p"]}),
    "list": (probabilities("ps"), lambda row: dict(enumerate(row["ps"]))),
    "greedy": (scores("points", 0.2), lambda row: mixed(best(row["points"]), range(4), 0.2)),
    "softmax": (
        scores({0: pl.col("p") + 1e4, 1: 1e4}, temperature=0.5),
        lambda row: shares([math.exp(row["p"] / 0.5), 1]),
    ),
}
BY_STATE = {0: {0: 0.5, 1: 0.5}, 1: {0: 0.2, 1: 0.3, 2: 0.5}}
LOGGERS = {
    "propensities": (None, lambda row: shares([1, 1, 1])),
    "table": (table_of(BY_STATE), lambda row: BY_STATE[row["state"]]),
    "chosen": (chosen("old"), lambda row: {row["old"]: 1}),
    "exploring": (chosen("old", 0.5), lambda row: mixed({row["old"]: 1}, range(3), 0.5)),
    "list": (probabilities("old_ps"), lambda row: dict(enumerate(row["old_ps"]))),
    "scores": (scores("old_ps"), lambda row: best(row["old_ps"])),
}


def episodes_by(logger):
    rng, episodes = np.random.default_rng(1), []
    for episode in range(120):
        episodes.append([])
        for step in range(rng.integers(1, 4)):
            row = {"episode": episode, "step": step, "shop": episode % 2}
            row |= {"sample_weight": 1.0 + episode % 3, "state": int(rng.integers(2))}
            row |= {"pick": int(rng.integers(4)), "old": int(rng.integers(3)), "p": rng.random()}
            row["ps"] = rng.dirichlet(np.ones(rng.integers(3, 5))).tolist()
            row["old_ps"] = [[0.5, 0.5], [0.0, 0.3, 0.7], [0.5, 0.25, 0.25]][rng.integers(3)]
            row["points"] = rng.integers(3, size=4).tolist()
            chances = LOGGERS[logger][1](row)
            row["action"] = int(rng.choice(list(chances), p=list(chances.values())))
            episodes[-1].append(row | {"mu": chances[row["action"]], "reward": rng.random()})
    return episodes


def scanned(episodes, logger, folder=None):
    source = pl.DataFrame([row for episode in episodes for row in episode])
    if folder:
        source.write_parquet(folder / "log.parquet")
        source = folder / "log.parquet"
    behavior = LOGGERS[logger][0]
    given = {"propensity": 1 / 3} if behavior is None else {"behavior": behavior}
    return op.scan_logs(source, batch_rows=90, **given)


def ratio(row, target):
    return TARGETS[target][1](row).get(row["action"], 0) / row["mu"]


def ois(episodes, target):
    total = sum(
        episode[0]["sample_weight"]
        * math.prod(ratio(row, target) for row in episode)
        * sum(GAMMA ** row["step"] * row["reward"] for row in episode)
        for episode in episodes
    )
    return total / sum(episode[0]["sample_weight"] for episode in episodes)


def evaluated(logs, **options):
    policies = {name: policy for name, (policy, _) in TARGETS.items()}
    result = op.evaluate(logs, policies, gamma=GAMMA, estimators="ois", **options)
    return dict(result.estimates.filter(estimator="ois").select("policy", "value").rows())


def unseen(logs, policies, **options):
    rows = op.evaluate(logs, policies, estimators="ois", **options).diagnostics
    by_policy = {name: rows.filter(policy=name)["unseen"] for name in policies}
    return {name: None if x.has_nulls() else x.to_list() for name, x in by_policy.items()}


def bandit(actions, behavior=None, **columns):
    rows = pl.DataFrame({"action": actions, "reward": 1.0, **columns})
    given = {"propensity": 0.5} if behavior is None else {"behavior": behavior}
    return op.scan_logs(rows, bandit=True, **given)


def chances(policy, actions, **columns):
    return (op.annotate(bandit(actions, **columns), policy).collect()["ratio"] / 2).to_list()


@pytest.mark.parametrize("logger", LOGGERS)
def test_every_target_under_every_logger(logger):
    episodes = episodes_by(logger)
    expected = {target: ois(episodes, target) for target in TARGETS}
    assert evaluated(scanned(episodes, logger)) == pytest.approx(expected)


def test_on_dask(tmp_path, client):
    episodes = episodes_by("exploring")
    found = evaluated(
        scanned(episodes, "exploring", tmp_path), executor=client.get_executor(pure=False)
    )
    assert found == pytest.approx({target: ois(episodes, target) for target in TARGETS})


def test_from_the_cache(tmp_path):
    episodes = episodes_by("list")
    logs = scanned(episodes, "list", tmp_path)
    for _ in range(2):
        found = evaluated(replace(logs, cache=Cache(tmp_path / "cache")))
        assert found == pytest.approx({target: ois(episodes, target) for target in TARGETS})
    for target in ("chosen", "exploring"):
        cached = replace(logs, cache=Cache(tmp_path / "cache"))
        result = op.evaluate(cached, {"new": TARGETS[target][0]}, gamma=GAMMA, estimators="ois")
        value = result.estimates.filter(estimator="ois")["value"].item()
        assert value == pytest.approx(ois(episodes, target))


@pytest.mark.parametrize("logger", LOGGERS)
def test_the_chance_of_an_unseen_action(logger):
    episodes = episodes_by(logger)

    def expected(target, shop):
        own, met = [episode for episode in episodes if episode[0]["shop"] == shop], 0
        for episode in own:
            weight = episode[0]["sample_weight"]
            for row in episode:
                could = LOGGERS[logger][1](row)
                mass = sum(p for a, p in TARGETS[target][1](row).items() if not could.get(a))
                met += GAMMA ** row["step"] * weight * mass
                weight *= ratio(row, target)
        return min(1, met / sum(episode[0]["sample_weight"] for episode in own))

    policies = {name: policy for name, (policy, _) in TARGETS.items()}
    policies |= {"column": pl.col("p"), "matched": matched(pl.col("pick") == pl.col("action"))}
    found = unseen(scanned(episodes, logger), policies, gamma=GAMMA, by=["shop"])
    assert logger in ("chosen", "scores") or found["column"] is found["matched"] is None
    silent = {"always", "table"} if logger in ("propensities", "table") else set()
    for target in TARGETS.keys() - silent:
        assert found[target] == pytest.approx([expected(target, 0), expected(target, 1)]), target


def test_a_bandit_with_very_many_actions():
    actions = np.arange(200_000) % 100_000
    picks = np.where(np.arange(200_000) < 50_000, -1, actions)
    policy = chosen("pick", 0.1)
    found = chances(policy, actions, pick=picks)
    assert (found[0], found[-1]) == pytest.approx((1e-6, 0.9 + 1e-6))
    assert unseen(bandit(actions, pick=picks), {"new": policy})["new"] == pytest.approx([0.225])
    logs = bandit(actions, chosen("action"), pick=actions)
    assert unseen(logs, {"new": policy})["new"] == pytest.approx([0.1 - 1e-6])


def test_exploration_covers_the_actions_of_the_whole_log():
    logs = bandit(range(40), chosen("old", 0.4), old=range(40))
    _, test = op.split(logs, holdout=0.5)
    ratios = op.annotate(test, pl.lit(1.0)).collect()["ratio"]
    assert ratios.to_numpy() == pytest.approx(1 / 0.61)


@pytest.mark.parametrize(
    ("actions", "picks"),
    [
        ([3, 4], [3.0, 5.0]),
        ([3.0, 4.5], ["3", "5"]),
        (["3", "4"], [3, 5]),
        (["3", "4"], [3.0, 5.5]),
        ([3, 4], ["3", "5"]),
        ([True, False], [1, 1]),
        ([1, 0], [True, True]),
        ([True, False], ["true", "True"]),
        (
            pl.Series(["a", "b"], dtype=pl.Categorical),
            pl.Series(["a", "c"], dtype=pl.Enum(["c", "a"])),
        ),
        (pl.Series([0.1, 0.2], dtype=pl.Float32), [0.1, 0.3]),
    ],
)
def test_actions_match_by_value(actions, picks):
    assert chances(chosen("pick"), actions, pick=picks) == [1, 0]
    assert chances(always(picks[0]), actions) == [1, 0]
    assert chances(probabilities({picks[0]: 1}), actions) == [1, 0]


@pytest.mark.parametrize(
    ("policy", "column", "expected"),
    [
        (probabilities("x"), [[0.33, 0.33, 0.33], [0.667, 0.333]], [1 / 3, 0.333]),
        (probabilities("x"), np.array([[0.1, 0.9], [0.7, 0.3]], np.float32), [0.1, 0.3]),
        (probabilities("x", rest=1), [[0.2], [0.3]], [0.2, 0.7]),
        (probabilities({1: "x"}, rest=0), [1, 0], [0, 0]),
        (scores("x"), [[2, 2, 1], [0, 5, 5]], [0.5, 0.5]),
        (scores("x", 0.2), [[1.0, 2.0, -math.inf], [0.0, -math.inf]], [0.1, 0]),
        (scores("x", temperature=1e-300), [[1e308, -1e308], [7.0, 7.0]], [1, 0.5]),
        (scores({1: "x", 0: 0}), [-0.1, 0.0], [1, 0.5]),
        (matched("x"), [True, False], [1, 0]),
    ],
)
def test_probabilities_worked_by_hand(policy, column, expected):
    assert chances(policy, [0, 1], x=column) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("policy", "actions", "column", "message"),
    [
        (chosen("x"), ["a", "b"], ["a", "B "], "letter case or spaces.*row 2"),
        (chosen("x"), ["a", "A"], ["a", "a"], "letter case or spaces.*row 2"),
        (probabilities({"a": 1}), ["a", "A"], [0, 0], "'A' differs only in letter case"),
        (always("A"), ["a", "b"], [0, 0], "letter case or spaces"),
        (scores({"A": "x"}), ["a", "b"], [0, 0], "'A' differs only in letter case"),
        (chosen("x"), ["a", "b"], ["a", None], "is null.*fill_null"),
        (chosen("x"), [0, 1], [0.0, math.nan], "is null"),
        (chosen("x"), [0, 1], [0.3, 0.9], "cannot match"),
        (chosen("x"), [0, 1], ["a", "1"], "cannot match.*in 1 row"),
        (chosen("x"), ["a", "b"], [0, 1], "cannot match"),
        (chosen("x"), [0, 1], [[0], [1]], "cannot serve as chosen"),
        (always(1), ["a", "b"], [0, 1], "cannot match"),
        (probabilities("x"), ["a", "b"], [[1.0], [1.0]], "cannot match"),
        (probabilities("x"), [1, 2], [[0.5, 0.5]] * 2, r"no place.*x='0.5, 0.5', action=2"),
        (probabilities("x"), [0, 1], [[0.5, 0.5], None], "null or an empty list"),
        (probabilities("x"), [0, 1], [[0.5, 0.5], [1.0, None]], "is null"),
        (probabilities("x"), [0, 1], [[0.5, 0.5], [1.5, -0.5]], "is negative"),
        (probabilities("x"), [0, 1], [[0.5, 0.5], [0.5, 0.4]], "does not sum to 1 in 1 row"),
        (probabilities("x"), [0, 1], [[0.5, 0.5], [0.0, 0.0]], "does not sum to 1 in 1 row"),
        (probabilities("x"), [0, 1], [0.5, 0.5], "holds no lists"),
        (probabilities("x", rest=1), [0, 1], [[0.5], [0.5, 0.5]], "that rest names in 1 row"),
        (probabilities({1: "x"}), [0, 1], [0.5, 0.5], "does not sum to 1.*rest="),
        (probabilities({1: "x"}, 0), [0, 1], [0.5, 40.0], "more than 1"),
        (probabilities({1: "x"}, "1"), [0, 1], [0.5, 0.5], "named twice"),
        (scores({0: "x", 1: 0}), [0, 1], [0.5, math.nan], "not a number"),
        (scores({0: "x", 1: 0}), [0, 1], [[0.5], [0.5]], "holds lists"),
        (scores("x"), [0, 0], [[0.5], [-math.inf]], "minus infinity for every action"),
        (matched("x"), [0, 1], [1.0, 0.5], "neither 0 nor 1"),
        (matched("x"), [0, 1], [1, 2], "neither 0 nor 1"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(policy, actions, column, message):
    with pytest.raises(op.InputError, match=message):
        op.evaluate(bandit(actions, x=column), policy)


@pytest.mark.parametrize(
    "make",
    [
        lambda: always(None),
        lambda: always(pl.col("x")),
        lambda: chosen([0, 1]),
        lambda: chosen("x", 1.5),
        lambda: probabilities(["a", "b"]),
        lambda: scores({}),
        lambda: scores("x", temperature=0),
        lambda: op.evaluate(bandit([0, 1], matched("action")), always(0)),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(op.OptionError):
        make()


@pytest.mark.parametrize("kind", [always, chosen, matched, probabilities, scores])
def test_densities_are_refused(kind):
    with pytest.raises(op.OptionError, match="continuous"):
        op.evaluate(replace(bandit([0, 1], x=[0, 1]), density=True), kind("x"))


def test_a_logger_must_allow_the_logged_action():
    with pytest.raises(op.PolicyError, match=r"probability 0 in the policy chosen\('old'\)"):
        op.evaluate(bandit([0, 1], chosen("old"), old=[0, 0]), always(0))


def test_check_lists_what_evaluate_raises():
    logs = bandit([0, None, 1], x=[0, 1, None], y=[0.5, 0.5, -1.0])
    found = op.check(logs, [chosen("x", 0.1), probabilities({1: "y"}, rest=0)])
    assert set(found.problems["rule"]) == {"null", "no_choice", "negative_probability"}


def test_matched_is_no_bare_column():
    target = Weighting.of(bandit([0, 1]), {"new": matched("action")}).targets["new"]
    assert not isinstance(target, ProbabilityColumn)


def test_always_is_a_table():
    logs = scanned(episodes_by("table"), "table")
    table = pl.DataFrame({"state": [0, 1], "action": 1})
    found, expected = (op.evaluate(logs, {"new": p}).estimates for p in (always(1), table))
    assert "wdr" in found["estimator"]
    assert found["value"].to_list() == pytest.approx(expected["value"].to_list())


@pytest.mark.parametrize("method", ["mc", "batch-td"])
@pytest.mark.parametrize("target", ["always", "exploring"])
def test_values(method, target):
    episodes = episodes_by("exploring")
    column = [ratio(row, target) * row["mu"] for episode in episodes for row in episode]
    rows = pl.DataFrame(
        [row for episode in episodes for row in episode],
    ).with_columns(pi=pl.Series(column))
    found = op.values(scanned(episodes, "exploring"), TARGETS[target][0], method=method)
    same = table_of({0: {1: 1.0}, 1: {1: 1.0}}) if target == "always" else pl.col("pi")
    expected = op.values(op.scan_logs(rows, propensity="mu"), same, method=method)
    assert found.values["value"].to_list() == pytest.approx(expected.values["value"].to_list())


def test_learning_follows_a_logger_that_knows_more_than_the_state():
    actions = [0, 0, 0, 1] * 50
    policy = op.learn(bandit(actions, chosen("old"), old=actions, state=0)).policy
    assert dict(policy.select("action", "probability").rows()) == {0: 0.75, 1: 0.25}


def test_names_and_reprs():
    kinds = [always("none"), chosen("x"), chosen(pl.col("x"), 0.1), probabilities({1: "p"}, 0)]
    kinds += [scores(pl.col("s") * 77, temperature=2), matched("m")]
    assert {name: repr(kind) for name, kind in named_policies(kinds).items()} == {
        "always none": "always('none')",
        "x": "chosen('x')",
        "x (epsilon=0.1)": "chosen('x', epsilon=0.1)",
        "probabilities": "probabilities({1: 'p'}, rest=0)",
        "scores (temperature=2.0)": "scores(<an expression of 's'>, temperature=2.0)",
        "m": "matched('m')",
    }


def test_the_report_and_the_plot(tmp_path):
    logs, policy = scanned(episodes_by("list"), "list"), chosen("pick", 0.3)
    op.write_report(op.evaluate(logs, policy), tmp_path / "a.html", logs=logs, policies=policy)
    assert "old_ps" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert len(op.plot.weights(logs, [policy, always(1)]).axes) == 2


def test_a_number_is_every_rows_propensity():
    rows = pl.DataFrame({"action": [0, 1], "reward": 1.0})
    for given in ({"propensity": 0.25}, {"log_propensity": np.log(0.25)}):
        logs = op.scan_logs(rows, bandit=True, **given)
        assert op.annotate(logs, always(0)).collect()["ratio"].to_list() == pytest.approx([4, 0])
    for wrong, message in ((0, "is 0"), (50, "above 1")):
        with pytest.raises(op.LogError, match=message):
            op.evaluate(op.scan_logs(rows, bandit=True, propensity=wrong), always(0))


def test_estimated_propensities_are_recorded():
    rows = pl.DataFrame({"action": [0]})
    options = ({}, {"behavior": rows}, {"estimated": True}, {"behavior": "estimate"})
    assert [op.scan_logs(rows, **own).estimated for own in options] == [False, False, True, True]


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (chosen(pl.when(pl.col("x") > 0).then(1).otherwise("action")), "the logged action"),
        (probabilities({1: "action"}, rest=0), "the logged action"),
        (scores({1: "reward", 0: 0}), "the logged reward"),
    ],
)
def test_a_policy_may_not_read_what_follows_its_choice(policy, words):
    with pytest.raises(op.InputError, match=words):
        op.evaluate(bandit([0, 1, 0, 1], x=[0, 0, 1, 1]), policy)


def test_the_fields_of_a_returned_struct_name_its_actions():
    def policy(rows):
        return rows.select(pl.struct(**{"1": pl.col("x"), "0": 1 - pl.col("x")})).to_series()

    found = chances(op.policies.from_model(policy, ["x"]), [0, 1], x=[0.25, 0.25])
    assert found == [0.75, 0.25]


def test_an_answer_whose_rows_pandas_has_reordered_is_refused():
    def reordered(rows):
        return rows.to_pandas().sort_values("x")["x"]

    with pytest.raises(op.InputError, match="sort_index"):
        chances(op.policies.from_model(reordered, ["x"]), [1, 0, 0], x=[1, 0, 1])
    restored = op.policies.from_model(lambda rows: reordered(rows).sort_index(), ["x"])
    assert chances(restored, [1, 0, 0], x=[1, 0, 1]) == [1, 1, 0]
