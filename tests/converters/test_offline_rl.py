"""Minari, D4RL and ReAgent, against their own readers or plain loops."""

import json
import sys

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.converters import d4rl, minari
from tests import object_store

endpoint, on_s3 = object_store.endpoint, object_store.on_s3
FORMATS = ["hdf5", "arrow", "parquet"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(d4rl, "BATCH_VALUES", 50)
    monkeypatch.setattr(minari, "BATCH_VALUES", 1000)


def stacked(values):
    if isinstance(values[0], dict):
        return {key: stacked([each[key] for each in values]) for key in values[0]}
    return tuple(map(list, zip(*values, strict=True))) if isinstance(values[0], tuple) else values


@pytest.fixture
def collected(tmp_path, monkeypatch):
    """Twelve episodes of random actions, as Minari records them."""
    library, gym = pytest.importorskip("minari"), pytest.importorskip("gymnasium")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))

    def collect(name, data_format, wrap=lambda env: env):
        env, episodes = wrap(gym.make(name, max_episode_steps=6)), []
        env.action_space.seed(0)
        for seed in range(12):
            (first, info), steps = env.reset(seed=seed), []
            while not (steps and any(steps[-1][3:5])):
                steps.append((action := env.action_space.sample(), *env.step(action)))
            actions, seen, rewards, ended, cut, infos = map(list, zip(*steps, strict=True))
            arrays = stacked([first, *seen]), actions, rewards, ended, cut
            chances = {key: [float(each[key]) for each in (info, *infos)] for key in info}
            episodes.append(EpisodeBuffer(seed, seed, None, *arrays, chances))
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        dataset = library.create_dataset_from_buffers(
            "test-v0", episodes, data_format=data_format, **spaces
        )
        return dataset, tmp_path / "sets/test-v0"

    return collect


@pytest.mark.parametrize("data_format", FORMATS)
@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1", "Pendulum-v1"])
def test_minari_gives_the_episodes_that_minari_reads(name, data_format, collected, convert):
    dataset, folder = collected(name, data_format)
    log, result = convert(folder, "minari")
    assert (result.episodes, result.steps) == (12, dataset.total_steps)
    for episode in dataset:
        rows, seen = log.filter(episode=episode.id), episode.observations
        expected = {"step": range(len(episode)), "action": episode.actions}
        expected |= {"reward": episode.rewards, "terminated": episode.terminations}
        expected |= {"truncated": episode.truncations}
        if name == "FrozenLake-v1":
            expected |= {"state": seen[:-1], "next_state": seen[1:]}
            expected["info_prob"] = np.ravel(episode.infos["prob"])[1:]
        elif name == "Blackjack-v1":
            expected |= {f"state_{n}": own[:-1] for n, own in enumerate(seen)}
            expected |= {f"next_state_{n}": own[1:] for n, own in enumerate(seen)}
        else:
            expected |= {"obs": seen[:-1], "new_obs": seen[1:]}
        assert rows.drop("episode").to_dict(as_series=False) == {
            column: np.asarray(values).tolist() for column, values in expected.items()
        }
    mean = np.mean([episode.rewards.sum() for episode in dataset])
    assert op.evaluate(result.out).estimates["value"][0] == pytest.approx(mean)


@pytest.mark.parametrize("data_format", FORMATS)
def test_minari_spaces_may_nest_and_images_are_left_out(data_format, collected, convert, on_s3):
    from gymnasium import spaces, wrappers

    def shown(cell):
        views = np.full((2, 2), cell, np.float32), np.full((32, 32, 3), cell, np.uint8)
        return {"name": f"cell{cell}", "views": views}

    views = spaces.Tuple([spaces.Box(0, 16, (2, 2)), spaces.Box(0, 255, (32, 32, 3), np.uint8)])
    space = spaces.Dict(name=spaces.Text(6), views=views)
    dataset, folder = collected(
        "FrozenLake-v1",
        data_format,
        lambda env: wrappers.TransformObservation(env, shown, space),
    )
    log, result = convert(folder.parent, "minari")
    assert log["state_name"].to_list() == [n for e in dataset for n in e.observations["name"][:-1]]
    assert log["new_obs_views_0"].to_list() == [[int(n[4:])] * 4 for n in log["next_state_name"]]
    assert ("obs_views_1" in log, "Images were left out." in result.notes) == (False, True)
    files = (file for file in folder.rglob("*") if file.is_file())
    bucket = on_s3({f"set/{file.relative_to(folder)}": file.read_bytes() for file in files})
    assert pl.read_parquet(op.convert(f"{bucket}/set", "minari", result.out).out).equals(log)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_damaged_minari_data_set_is_refused(data_format, collected, convert):
    _, folder = collected("FrozenLake-v1", data_format)
    file = folder / "data/metadata.json"
    facts = json.loads(file.read_text())
    for change, words in [
        ({"total_episodes": 11}, "steps, but the episodes have"),
        ({"total_episodes": 13}, "episode 12|12/part-0"),
        ({"action_space": None}, "not the metadata of a Minari"),
    ]:
        file.write_text(json.dumps(facts | change))
        with pytest.raises(op.InputError, match=words):
            convert(folder, "minari")
    with pytest.raises(op.FileError, match="no Minari data set"):
        convert("text", "minari")


@pytest.fixture
def from_d4rl(tmp_path, convert):
    h5py = pytest.importorskip("h5py")

    def run(**arrays):
        with h5py.File(tmp_path / "set.hdf5", "w") as file:
            file.update({name.replace("__", "/"): values for name, values in arrays.items()})
        return convert(tmp_path / "set.hdf5", "d4rl")

    return run


def flags(text):
    return np.array([mark == "x" for mark in text])


def lengths_and_ends(log):
    episodes = log.group_by("episode").agg(pl.len(), pl.last("terminated", "truncated", "step"))
    assert sorted(episodes["episode"]) == list(range(episodes.height))
    assert (episodes["step"] + 1 == episodes["len"]).all()
    assert (episodes["terminated"] != episodes["truncated"]).all()
    return [(n, "ended" if ended else "cut") for _, n, ended, *_ in episodes.sort("episode").rows()]


RANDOM = np.random.default_rng(0)
STEPS = {
    "observations": RANDOM.normal(size=(12, 3)),
    "actions": RANDOM.normal(size=(12, 2)).astype(">f4"),
    "rewards": np.arange(12.0)[:, None],
    "terminals": flags("..x....xx...").astype(float),
}
TIMEOUTS = flags(".....x..x...")
EPISODES = [(3, "ended"), (3, "cut"), (2, "ended"), (1, "ended"), (3, "cut")]


def test_d4rl_episodes_end_at_terminals_and_timeouts(from_d4rl):
    log, result = from_d4rl(**STEPS, timeouts=TIMEOUTS, infos__action_log_probs=np.full(12, 0.5))
    assert lengths_and_ends(log) == EPISODES
    assert log["obs"].to_list() == STEPS["observations"].tolist()
    assert log["action"].to_list() == STEPS["actions"].tolist()
    assert "--density" in result.notes[0]
    logs = op.scan_logs(result.out, density=True)
    assert op.evaluate(logs).estimates["value"][0] == pytest.approx(66 / 5)
    assert op.annotate(logs, pl.lit(np.exp(0.5))).collect()["ratio"].to_list() == [1] * 12


def test_d4rl_without_timeouts_ends_where_observations_jump(from_d4rl):
    following = np.roll(STEPS["observations"], -1, axis=0) + TIMEOUTS[:, None]
    assert lengths_and_ends(from_d4rl(**STEPS, next_observations=following)[0]) == EPISODES
    log, result = from_d4rl(**STEPS | {"observations": np.arange(12)[:, None]})
    assert (log["state"].to_list(), result.episodes) == (list(range(12)), 4)
    assert "no timeouts" in result.summary()


def test_d4rl_steps_after_the_goal_are_left_out(from_d4rl):
    ends = {"terminals": flags(".xx.x....xx."), "timeouts": flags(".....x.x....")}
    log, result = from_d4rl(**STEPS | ends, infos__goal=np.zeros((12, 2)))
    assert lengths_and_ends(log) == [(2, "ended"), (2, "cut"), (2, "ended")]
    assert (log["reward"].to_list(), result.left_out) == ([0, 1, 6, 7, 8, 9], 6)


def test_a_file_that_is_not_d4rls_is_refused(from_d4rl, convert, monkeypatch):
    for arrays, words in [
        ({"observations": np.zeros(3)}, "no array 'actions'"),
        (STEPS | {"actions": np.zeros(11)}, "12 rewards"),
        (STEPS | {"terminals": np.full(12, 0.5)}, "neither 0 nor 1"),
        (STEPS | {"terminals": np.zeros(12)}, "does not tell where episodes end"),
    ]:
        with pytest.raises(op.LogError, match=words):
            from_d4rl(**arrays)
    with pytest.raises(op.FileError, match="cannot be read"):
        convert("text", "d4rl")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(op.OptionError, match="pip install h5py"):
        convert("text", "d4rl")


def test_reagents_own_table(public_data, convert):
    log, result = convert(public_data / "reagent/spark_output", "reagent")
    assert (result.steps, result.episodes, log["terminated"].sum()) == (323, 18, 18)
    assert op.evaluate(result.out).estimates["value"][0] == pytest.approx(323 / 18)
    assert op.check(op.scan_logs(result.out, features="obs", available="available")).ok


LOGGED = [
    {"mdp_id": "a", "sequence_number": 30, "state_features": {"7": 0.5}, "reward": 4.0},
    {"mdp_id": "b", "sequence_number": 5, "state_features": {"8": 0.0}, "reward": 2.0},
    {"mdp_id": "a", "sequence_number": 10, "state_features": {"7": 1.5, "8": 2.0}, "reward": 1.0},
]
CHOICE = {"action": "up", "action_probability": 0.5, "possible_actions": ["up", "down"]}


@pytest.mark.parametrize("form", ["logged", "timeline", "dense"])
def test_reagents_three_forms(form, convert):
    rows = [row | CHOICE for row in LOGGED]
    if form != "logged":
        maps = [
            {int(k): v for k, v in row.pop("state_features").items()} for row in map(dict, rows)
        ]
        features = pl.Series(maps, dtype=pl.Map(pl.Int64, pl.Float64))
        rows = pl.DataFrame(rows).with_columns(state_features=features)
    if form == "timeline":
        rows = rows.with_columns(
            sequence_number_ordinal=pl.Series([2, 1, 1]), next_action=pl.Series(["", "", "up"])
        )
    if form == "dense":
        rows = rows.drop("possible_actions").with_columns(
            sequence_number=pl.Series([2, 1, 1]),
            not_terminal=pl.Series([False, False, True]),
            state_features=pl.Series([[0.5, 0.0], [0.0, 0.0], [1.5, 2.0]]),
            state_features_presence=pl.Series([[True, False], [False, True], [True, True]]),
            possible_actions_mask=[1, 0, 1],
            step=1,
        )
    log, result = convert(rows, "reagent")
    features = (
        log["obs"] if form == "dense" else log.select(pl.concat_list("obs_7", "obs_8"))["obs_7"]
    )
    assert features.to_list() == [[0.5, None], [None, 0.0], [1.5, 2.0]]
    assert log.select("action", "propensity", "n_actions").unique().rows() == [("up", 0.5, 2)]
    assert form == "logged" or log["terminated"].to_list() == [True, True, False]
    assert op.evaluate(result.out, gamma=0.5).estimates["value"][0] == (1 + 4 / 2 + 2) / 2
    if form == "dense":
        with pytest.raises(op.LogError, match="multi_steps"):
            convert(rows.with_columns(step=2), "reagent")
        with pytest.raises(op.LogError, match="no column 'mdp_id'"):
            convert(rows.drop("mdp_id"), "reagent")
