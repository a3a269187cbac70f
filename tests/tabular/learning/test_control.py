from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offpolicy as op
from benchmarks.control import KINDS, closed_gaps, random_model, safe_lift
from offpolicy.tabular.experience import replay_buffer
from offpolicy.tabular.learning.control.mixture_returns import WHOLE, Mixing, mean_returns
from offpolicy.tabular.learning.control.training_log import training_log
from tests.tabular.learning import textbook
from tests.tabular.learning.textbook import Episode, Step, episodes, found, frame

TD = ["q-learning", "sarsa", "expected-sarsa"]
ON_LOGS = ["mc", "mc-incremental", *TD, "model"]
PLAYED = ["mc-es", "mc-soft", "mc-off-policy", *TD]


def action_values(log, **options):
    return found(op.learn(op.scan_logs(frame(log), batch_rows=9), **options).action_values)


@pytest.mark.parametrize("method", TD)
@given(episodes(cuts=True))
def test_td_control_is_its_loop(method, log):
    log = [e for e in log if not e.cut or (e.after is not None and method != "sarsa")]
    options = {"epsilon": 0.2} if method == "expected-sarsa" else {}
    ours = action_values(log, method=method, gamma=0.9, alpha=0.3, passes=2, **options)
    expected = textbook.td_control(log, method, 0.9, 0.3, options.get("epsilon", 0), 2)
    assert ours == pytest.approx(expected)


@given(episodes())
def test_single_pass_is_its_loop(log):
    values, weights = {}, defaultdict(float)
    for episode in log:
        textbook.learn_backwards(values, weights, episode.steps, 0.9)
    assert action_values(log, method="mc-incremental", gamma=0.9) == pytest.approx(values)


@pytest.mark.parametrize("reach", [2, WHOLE])
@given(episodes())
def test_a_round_of_batch_control_is_weighted_sampling(reach, log):
    with training_log(op.scan_logs(frame(log)), propensities=True) as recording:
        pairs = recording.buffer.pairs
        chosen, greediness = pairs["action"].to_numpy() * 1.0, np.full(pairs.height, 0.3)
        means = mean_returns(
            recording.buffer, 0.9, Mixing.of(chosen, greediness), reach, np.full(9, 7.0)
        )
    sums = defaultdict(lambda: np.zeros(2))
    for steps, _, _ in log:
        for t, step in enumerate(steps):
            total = step.reward + 0.81 * 7 * (t + reach < len(steps))
            weight = 1 / step.propensity
            for ahead, later in enumerate(steps[t + 1 : t + reach], 1):
                total += 0.9**ahead * later.reward
                weight *= 0.3 * later.action / later.propensity + 0.7
            sums[step.state, step.action] += weight * total, weight
    ours = found(pairs.with_columns(value=means.mean))
    assert ours == pytest.approx({key: total / weight for key, (total, weight) in sums.items()})


@pytest.mark.parametrize("kind", KINDS)
def test_batch_control_reaches_the_mixtures_values_in_few_rounds(kind):
    ending, gamma, cap = KINDS[kind]
    model = random_model(3, ending, gamma)
    log = op.simulate(model, episodes=round(100_000 / (cap or 1 / ending)), seed=0, max_steps=cap)
    learned = op.learn(log)
    greedy = learned.policy.select("state", "action", pl.col("probability") * 0.9)
    uniform = model.pairs.with_columns(probability=0.025)
    mixture = pl.concat([greedy, uniform]).group_by("state", "action").sum()
    truth = op.solve(op.Model.from_logs(log), policy=mixture).action_values["value"]
    # The logger's values are lower by 8 or more, and a plain round closes a fifth of the gap.
    assert (learned.action_values["value"] - truth).abs().mean() < 0.4
    assert learned.passes <= 8


@pytest.mark.parametrize("method", PLAYED)
@given(st.integers(0, 1000))
def test_playing_is_the_loop_over_what_was_played(method, seed):
    log, pairs = [], [(state, action) for state in range(3) for action in range(2)]

    def start():
        log.append(Episode([]))
        return len(log) % 3

    def sample(state, action, rng):
        log[-1].steps.append(Step(state, action, rng.normal()))
        return int(rng.integers(3)), log[-1].steps[-1].reward, rng.random() < 0.3

    options = {"alpha": 0.3} if method in TD else {}
    options |= {} if method == "mc-es" else {"epsilon": 0.4}
    world = {"model": sample, "actions": [0, 1], "start": start, "episodes": 60, "seed": seed}
    ours = found(op.learn(method=method, gamma=0.9, **world, **options).action_values)
    if method in TD:
        unused = [Episode([Step(*pair, 0.0)]) for pair in pairs]
        epsilon = 0.4 * (method == "expected-sarsa")
        expected = textbook.td_control(unused + log, method, 0.9, 0.3, epsilon, 1)
    elif method == "mc-off-policy":
        expected, weights = dict.fromkeys(pairs, 0.0), defaultdict(float)
        for steps, _, _ in log:
            steps = [s._replace(propensity=soft(expected, s, 0.4)) for s in steps]
            textbook.learn_backwards(expected, weights, steps, 0.9)
    else:
        expected = textbook.monte_carlo(log, "action", 0.9, False, False, False)[0]
    assert len(ours) >= 3
    assert ours == pytest.approx({pair: expected[pair] for pair in ours})


def soft(values, step, epsilon):
    own, other = values[step.state, step.action], values[step.state, 1 - step.action]
    return 0.5 if own == other else epsilon / 2 + (1 - epsilon) * (own > other)


def test_epsilon_decays():
    taken = []

    def sample(state, action):
        taken.append(action)
        return None, action

    options = {"actions": [0, 1], "start": 0, "episodes": 4000, "seed": 0}
    learned = op.learn(model=sample, method="mc-soft", epsilon=1, final_epsilon=0, **options)
    assert [Counter(half)[0] for half in (taken[:2000], taken[2000:])] == pytest.approx(
        [750, 250], abs=70
    )
    assert learned.policy.filter(action=1)["probability"].item() == pytest.approx(1)


@pytest.mark.parametrize("method", ["mc-es", "mc-off-policy"])
def test_blackjack_control_nears_the_optimum(method):
    policy = op.learn(model="blackjack", method=method, episodes=2_000_000, seed=0).policy
    assert (
        op.solve("blackjack").start_value - op.solve("blackjack", policy=policy).start_value < 0.002
    )


def test_soft_control_nears_the_best_soft_policy():
    best = op.policies.uniform("blackjack")
    for _ in range(10):
        best = op.policies.epsilon_greedy(op.solve("blackjack", policy=best), 0.1)
    ours = op.learn(model="blackjack", method="mc-soft", episodes=4_000_000, seed=0).policy
    values = [op.solve("blackjack", policy=policy).start_value for policy in (best, ours)]
    assert -1e-9 <= values[0] - values[1] < 0.002


def test_q_learning_finds_the_edge_of_the_cliff():
    policy = op.learn(model="cliff-walking", episodes=5000, seed=0).policy
    assert op.solve("cliff-walking", policy=policy, horizon=100).start_value == -13


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_close_the_gap(kind):
    assert min(closed_gaps(kind, 11, ("mc", "q-learning", "model"))) >= 0.9


@pytest.mark.parametrize("method", ON_LOGS)
def test_only_logged_actions_are_taken(method, monkeypatch):
    monkeypatch.setattr(replay_buffer, "_MOST_STEPS_IN_MEMORY", 50)
    log = [Episode([Step("a", 0, -5.0), Step("b", 1, -1.0)])] * 40 + [Episode([Step("c", 2, -1.0)])]
    learned = op.learn(op.scan_logs(frame(log), batch_rows=20), method=method)
    assert learned.policy.select("state", "action").rows() == [("a", 0), ("b", 1), ("c", 2)]
    assert learned.action_values["value"].to_list() == pytest.approx([-6, -1, -1], abs=0.01)
    assert learned.thin_states == 1


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("method", ["mc", "model"])
def test_no_interval_on_the_log_that_was_learned_from(cli, tmp_path, suffix, method):
    model, out = random_model(0, 0.6, 1.0), tmp_path / f"policy.{suffix}"
    log, other = (op.simulate(model, episodes=4000, seed=seed) for seed in (0, 1))
    log.write_parquet(path := tmp_path / "log.parquet")
    log.write_csv(tmp_path / "log.csv")

    def has_interval(logs, policy):
        return (
            op.evaluate(logs, {"new": policy}).headlines.filter(policy="new")["lower"][0]
            is not None
        )

    assert cli("learn", path, "--method", method, "--out", out).code == 0
    superset = pl.concat([log, other.with_columns(pl.col("episode") + 4000)])
    train, test = op.split(log)
    for same in (
        log,
        tmp_path / "log.csv",
        log.sample(fraction=1, shuffle=True, seed=0),
        superset,
        test,
    ):
        assert not has_interval(same, out)
    assert has_interval(other, out)
    policy = op.learn(train, method=method).policy
    assert (has_interval(test, policy), has_interval(log, policy)) == (True, False)


def test_safe_is_rarely_worse_and_better_on_ample_data():
    assert sum((safe_lift(seed, 1000, 0.3, 0.05) or 0) < 0 for seed in range(20)) <= 1
    assert all(safe_lift(seed, 20_000, 0.6, 1.0) > 0 for seed in range(3))


def test_safe_says_when_nothing_was_shown(cli, tmp_path):
    log, out = tmp_path / "log.parquet", tmp_path / "policy.csv"
    op.simulate(random_model(0, 0.25, 1.0, spread=0), episodes=3000, seed=0, out=log)
    outcome = cli("learn", log, "--method", "safe", "--out", out)
    assert (outcome.code, "No improvement was shown" in outcome.out, out.exists()) == (
        0,
        True,
        False,
    )


def test_safe_leaves_rare_actions_as_they_were():
    rng = np.random.default_rng(0)
    chances = np.array([0.498, 0.498, 0.004])
    action = rng.choice(3, 4000, p=chances)
    log = pl.DataFrame({"action": action, "propensity": chances[action]})
    log = log.with_columns(state=0, reward=action + rng.normal(size=4000))
    policy = op.learn(op.scan_logs(log, bandit=True), method="safe").policy
    assert found(policy, "probability") == pytest.approx({(0, 1): 0.996, (0, 2): 0.004})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "either logs or a simulator"),
        ("--model blackjack", "how many episodes"),
        ("--model blackjack --episodes 9 --epsilon 2", "epsilon must be"),
        ("--model blackjack --episodes 9 --alpha -1", "alpha must be"),
        ("--model blackjack --episodes 9 --method safe", "needs logs"),
    ],
)
def test_bad_options(cli, line, message):
    outcome = cli("learn", *line.split())
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err
