import gzip
import json
import math

import pytest

import offpolicy as op

CORE = ["action", "reward", "propensity", "n_actions"]


def event(**changes):
    fields = {"_label_cost": -1, "_label_probability": 0.5, "_label_Action": 2, "a": [2, 1]}
    return {name: value for name, value in (fields | changes).items() if value is not None}


def batch(ids, **columns):
    return {"eps_id": ids, "actions": [0] * len(ids), "rewards": [1] * len(ids), **columns}


def test_cartpole(convert, public_data):
    log, result = convert(public_data / "rllib/cartpole_small.json", "rllib")
    assert (result.episodes, result.steps, log["reward"].sum() / 3) == (3, 102, 34)
    assert log["step"].to_list() == [*range(56), *range(26), *range(20)]
    assert log["n_actions"].unique().to_list() == [2]


def test_pendulum_is_one_episode_over_many_lines(convert, public_data):
    log, result = convert(public_data / "rllib/pendulum_small.json", "rllib")
    assert log.select("episode", "step").rows() == [(0, step) for step in range(40)]
    assert log["action"][0] == -0.3287242650985718
    assert "--density" in result.summary()
    assert "pickles" in result.summary()


def test_published_dsjson(convert, public_data):
    log, _ = convert(public_data / "vowpal-wabbit/dsjson_cb.json", "dsjson")
    weight = 1 / log["n_actions"] / log["propensity"]
    assert (log.height, log["reward"].sum()) == (23, 12)
    assert (weight * log["reward"]).mean() == pytest.approx(0.153453, abs=1e-6)
    assert (weight * log["reward"]).sum() / weight.sum() == pytest.approx(0.169014, abs=1e-6)
    log, _ = convert(public_data / "vowpal-wabbit/cb_simple_pdrop.json", "dsjson")
    assert log["sample_weight"].to_list() == pytest.approx([10])


def test_published_text(convert, public_data):
    log, _ = convert(public_data / "vowpal-wabbit/cb_multi_cost.dat", "vw")
    assert log.select(CORE).rows() == [*((a, -a, 1, 4) for a in (1, 2, 3, 4)), (2, -2, 0.7, 4)]
    log, result = convert(public_data / "vowpal-wabbit/cb_test.ldf", "vw")
    assert log.select(CORE).rows() == [(1, -1, 0.5, 3), (2, 0, 0.5, 2)]
    assert result.left_out == 1


def test_single_line_text(convert, any_batch_size):
    text = "\ufeff1:2:0.4 | a c\r\n\r\n| b\n3:-.5:2e-1 12:30:45|n x:1\n1:9:0 2:0:1 3 'tag | a\n"
    log, result = convert(text, "vw")
    assert log.select(CORE).rows() == [(1, -2, 0.4, None), (3, 0.5, 0.2, None), (2, 0, 1, 3)]
    assert log["state"].to_list() == ["a c", "n x:1", "a"]
    assert (log["episode"].to_list(), result.left_out) == ([0, 1, 2], 1)


@pytest.mark.parametrize("shared", ["", "shared |u tom\n"])
def test_multi_line_text(convert, any_batch_size, shared):
    events = ["| a\n| b\n7:1:0.2 | c", "| a\n| b", "0:-3:0.5 | a\n| b"]
    log, result = convert("\n \n\n".join(shared + lines for lines in events), "vw")
    assert log.select(CORE).rows() == [(3, -1, 0.2, 3), (1, 3, 0.5, 2)]
    assert result.counts.rows() == [("written", 2), ("left out: no label", 1)]


def test_dsjson(convert, any_batch_size):
    ranked = {"_labelIndex": 0, "a": [3, 1, 2], "p": [0.7, 0.2, 0.1]}
    events = [
        event(),
        event(_skipLearn=True),
        {"EventId": "x", "RewardValue": 1},
        event(_skipLearn=False, pdrop=0.75),
        event(_label_probability=None, _label_Action=None, **ranked),
    ]
    log, result = convert(events, "dsjson")
    assert log.select(CORE).rows() == [(2, 1, 0.5, 2), (2, 1, 0.5, 2), (1, 1, 0.2, 3)]
    assert log["sample_weight"].to_list() == [1, 4, 1]
    assert result.counts["events"].to_list() == [3, 1, 1]


def test_rllib_episodes_across_and_within_lines(convert, any_batch_size):
    limit = {"TimeLimit.truncated": True}
    lines = [
        batch([7, 7, 8], dones=[False, True, False], obs=[1, 2, 3], action_logp=[-1, 0, 0]),
        batch([8, 7], dones=[True, False], obs=[4, 5], action_prob=[0.5, 1], infos=[limit, {}]),
    ]
    log, _ = convert(lines, "rllib")
    assert log.select("episode", "step", "state", "terminated", "truncated").rows() == [
        (0, 0, 1, False, False),
        (0, 1, 2, True, False),
        (1, 0, 3, False, False),
        (1, 1, 4, False, True),
        (2, 0, 5, False, False),
    ]
    assert log["propensity"].to_list() == pytest.approx([math.exp(-1), 1, 1, 0.5, 1])


def test_rllib_agents_have_episodes_of_their_own(convert):
    ends = {"terminateds": [False, False], "truncateds": [False, True], "t": [0, 2]}
    policies = {name: batch([7, 7], agent_index=[i, i], **ends) for i, name in enumerate("xy")}
    log, _ = convert([{"type": "MultiAgentBatch", "policy_batches": policies}], "rllib")
    rows = log.select("episode", "step", "policy_id").rows()
    assert rows == [(0, 0, "x"), (0, 1, "x"), (1, 0, "y"), (1, 1, "y")]


def test_an_episode_continues_in_the_next_file(convert, tmp_path):
    (tmp_path / "run").mkdir()
    for name, reward in (("out-10.json.gz", 2.5), ("out-9.json.gz", 1)):
        line = json.dumps(batch([5], rewards=[reward], infos=[{"x": math.nan}]))
        (tmp_path / "run" / name).write_bytes(gzip.compress(line.encode()))
    log, _ = convert(tmp_path / "run", "rllib")
    assert log.select("episode", "step", "reward").rows() == [(0, 0, 1), (0, 1, 2.5)]


@pytest.mark.parametrize(
    ("kind", "source", "cause"),
    [
        ("vw", "", "no events"),
        ("vw", "1 | a\n-1 | b\n", "no events.*no label: 2"),
        ("vw", "1:1:0.5 | a\n1:1:0.", "line 2: this is no contextual"),
        ("vw", "1:1:1.5 | a\n", "line 1: the probability"),
        ("vw", "1:1 | a\n", "no label has a probability"),
        ("vw", "1:x:0.5 | a\n", "the cost"),
        ("vw", "shared | s\n0:1:0.5 | a\n0:1:0.5 | b\n", "several labels"),
        ("vw", "ca 1.5:0:0.2 | s\n", "no contextual"),
        ("dsjson", [event(), event(pdrop=1)], "line 2: pdrop"),
        ("dsjson", [event(_label_cost=None)], "the cost"),
        ("dsjson", [event(_label_cost="high")], "high"),
        ("dsjson", [{"_outcomes": [{"_label_cost": 0}]}], "the action"),
        ("dsjson", json.dumps(event()) + '\n{"_label', "line 2 is not a whole JSON object"),
        ("dsjson", [{"_label_ca": {"cost": 0, "action": 1.5}}], "continuous"),
        ("rllib", [event()], "line 1: the batch has no 'rewards'"),
        ("rllib", [batch([1, 1], actions=[0])], "not a list as long"),
        ("rllib", [batch([1]), [1]], "line 2"),
        ("rllib", '{"rewards": [1', "line 1 is not a whole JSON object"),
    ],
)
def test_bad_sources_leave_the_old_output(convert, tmp_path, kind, source, cause):
    (tmp_path / "log.parquet").write_text("old")
    with pytest.raises(op.InputError, match=cause):
        convert(source, kind)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.parquet", "source.txt"]
    assert (tmp_path / "log.parquet").read_text() == "old"


def test_the_command(cli, tmp_path):
    (tmp_path / "train.vw").write_text("1:2:0.4 | a\n| b\n")
    arguments = ["convert", tmp_path / "train.vw", "--from", "vw", "--out"]
    printed = cli(*arguments, tmp_path / "log.parquet", "--format", "json").json
    assert (printed["steps"], printed["left_out"]) == (1, 1)
    assert cli(*arguments, tmp_path / "train.vw").code == 2


def test_rllib_vectors_and_structured_actions(convert):
    actions = [{"turn": 1}, {"turn": 2}]
    line = batch([1, 1], obs=[[1, 2.5], [3, 4]], new_obs=[[[1]], [[2]]], actions=actions)
    log, result = convert([line | {"rewards": [[1], [0.5]]}], "rllib")
    assert log["obs"].to_list() == [[1, 2.5], [3, 4]]
    assert [json.loads(action) for action in log["action"]] == actions
    assert log["reward"].to_list() == [1, 0.5]
    assert "were left out" in result.summary()
