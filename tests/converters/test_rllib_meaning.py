import json
import math

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import offpolicy as op
from tests.converters.test_convert import batch

HALF = math.log(0.5)
EVEN, MASKED = [0.0, 0.0], [0.0, -3.4e38]
UNIFORM = pl.DataFrame({"action": [0, 1], "probability": 0.5})


def step(episode, state, ends=False, **changes):
    return {
        "eps_id": episode,
        "agent_id": None,
        "module_id": None,
        "obs": state,
        "actions": state % 2,
        "rewards": float(state),
        "new_obs": state + 1,
        "terminateds": ends,
        "truncateds": False,
        "action_dist_inputs": EVEN,
        "action_logp": HALF,
        "weights_seq_no": 0,
    } | changes


STEPS = [step("b", 0), step("a", 5), step("b", 1), step("b", 2, True), step("a", 6, True)]


@pytest.fixture(params=[list, pl.DataFrame], ids=["JSON", "Parquet"])
def saved(request):
    return request.param


def test_one_row_for_each_step(convert, saved, any_batch_size):
    log, result = convert(saved(STEPS), "rllib")
    assert log.select("episode", "step", "state", "next_state", "terminated").rows() == [
        (0, 0, 0, 1, False),
        (1, 0, 5, 6, False),
        (0, 1, 1, 2, False),
        (0, 2, 2, 3, True),
        (1, 1, 6, 7, True),
    ]
    assert log.select("propensity", "n_actions").unique().rows() == [(0.5, 2)]
    assert result.notes == ()
    values = op.evaluate(result.out, UNIFORM).headlines["value"]
    assert values[0] == pytest.approx((3 + 11) / 2)


def test_published_shards(convert, public_data):
    _, result = convert(public_data / "rllib/cartpole_shards", "rllib")
    assert (result.episodes, result.steps) == (21, 4137)
    value = op.evaluate(result.out, gamma=0.99).headlines["value"][0]
    assert value == pytest.approx(86.038314, abs=1e-6)


def test_batches_in_parquet(convert):
    rows = [batch([1, 1], dones=[False, True]), batch([2], dones=[True])]
    log, _ = convert(pl.DataFrame(rows), "rllib")
    assert log.select("episode", "step").rows() == [(0, 0), (0, 1), (1, 0)]


def test_rays_tensor_columns(convert, tmp_path):
    table = pl.DataFrame(STEPS).drop("obs", "new_obs").to_arrow()
    marks = {"ARROW:extension:name": "ray.data.arrow_tensor_v2", "ARROW:extension:metadata": "[2]"}
    field = pa.field("obs", pa.large_list(pa.float32()), metadata=marks)
    table = table.append_column(field, pa.array([[0.5, 2]] * 5, field.type))
    pq.write_table(table, tmp_path / "ray.parquet")
    log, _ = convert(tmp_path / "ray.parquet", "rllib")
    assert log["obs"].to_list() == [[0.5, 2]] * 5


def test_pickles_are_never_labels(convert, saved):
    log, result = convert(saved([step("a", 0, obs="BCJNGGhA", new_obs="BCJNGGhB")]), "rllib")
    assert not {"state", "obs", "next_state"} & {*log.columns}
    assert "output_compress_columns=[]" in result.summary()
    with pytest.raises(op.LogError, match=r"'actions' is text.*output_compress_columns"):
        convert(saved([step("a", 0, actions="BCJNGGhA")]), "rllib")


def test_packed_episodes_are_refused_with_the_setting_to_change(convert):
    with pytest.raises(op.LogError, match="output_write_episodes=False"):
        convert(pl.DataFrame({"item": [b"\x81\xa3id_"]}), "rllib")


@pytest.mark.parametrize("reward", [None, [[1.0, 2.0]], {"a": 1}])
def test_a_step_needs_a_reward(convert, saved, reward):
    with pytest.raises(op.LogError, match="rewards"):
        convert(saved([step("a", 0, rewards=reward)]), "rllib")


@pytest.mark.parametrize(
    "columns",
    [
        {"action_prob": [1.0, 1.0]},
        {"action_logp": [0, 0], "q_values": [[50, 0], [50, 0]]},
        {"action_logp": [0, 0], "action_dist_inputs": [[50, 0], [50, 0]], "actions": [0, 1]},
        {"action_logp": [0, HALF], "action_dist_inputs": [EVEN, EVEN]},
        {"action_logp": [0, -1.5], "actions": [[0.3], [0.1]]},
    ],
    ids=["all ones", "greedy", "explored", "random warm-up", "noise"],
)
def test_a_placeholder_is_no_propensity(convert, columns):
    log, result = convert([batch([1, 2], terminateds=[True, True], **columns)], "rllib")
    assert "propensity" not in log.columns
    assert "placeholder" in result.summary()


def test_a_real_probability_of_one_is_kept(convert, saved, any_batch_size):
    forced = step("c", 0, True, action_logp=0.0, action_dist_inputs=MASKED)
    log, result = convert(saved([forced, forced, *STEPS]), "rllib")
    assert (log["propensity"].to_list(), result.notes) == ([1, 1] + [0.5] * 5, ())


def test_one_file_of_placeholders_spoils_its_policy(convert, tmp_path):
    (tmp_path / "run").mkdir()
    for name, chance in (("dqn.json", 1), ("ppo.json", 0.5)):
        line = batch([1], terminateds=[True], action_prob=[chance])
        (tmp_path / "run" / name).write_text(json.dumps(line))
    log, result = convert(tmp_path / "run", "rllib")
    assert "propensity" not in log.columns
    assert "dqn.json" in result.summary()


def test_each_policy_is_judged_by_itself(convert):
    policies = {
        name: batch([7], agent_index=[agent], terminateds=[True], action_prob=[chance])
        for agent, (name, chance) in enumerate({"dqn": 1, "ppo": 0.5}.items())
    }
    log, result = convert([{"policy_batches": policies}], "rllib")
    assert log.select("policy_id", "propensity").rows() == [("dqn", None), ("ppo", 0.5)]
    with pytest.raises(op.InputError, match="propensity"):
        op.evaluate(result.out, UNIFORM)


def one_hot(state):
    return [float(state == at) for at in range(8)]


def test_one_hot_observations_are_states(convert, saved, any_batch_size):
    coded = [s | {"obs": one_hot(s["obs"]), "new_obs": one_hot(s["new_obs"])} for s in STEPS]
    log, result = convert(saved(coded), "rllib")
    assert log.select("state", "next_state").rows() == [(s["obs"], s["new_obs"]) for s in STEPS]
    assert op.Model.from_logs(result.out).state == ("state",)


@pytest.mark.parametrize("last", [[0.0] * 8, [1.0, 1.0] + [0.0] * 6, [1.0, -1.0] + [0.0] * 6])
def test_one_other_vector_means_no_state(convert, any_batch_size, last):
    coded = [step("a", 0, obs=obs, new_obs=obs) for obs in [*map(one_hot, range(4)), last]]
    log, _ = convert(coded, "rllib")
    assert not {"state", "next_state"} & {*log.columns}
