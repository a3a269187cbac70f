"""Whatever the cache holds, a job's result is that of evaluating its rows afresh, in memory."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import offpolicy as op
from offpolicy.cache import codec
from offpolicy.cache import entries as cache
from offpolicy.logs.sources import staging
from offpolicy.logs.sources.reader import Piece
from tests.jobs.conftest import Site, timed_log
from tests.samples import assert_same_result, shuffled

days = st.integers(0, 10)


class GrowingLog(RuleBasedStateMachine):
    """Rows are ordered by `at`, so that any choice of daily files is a sound log."""

    def __init__(self):
        super().__init__()
        self.site = Site.at(Path(tempfile.mkdtemp()))
        self.days = self.site.log.group_by(pl.col("at").dt.date(), maintain_order=True)
        self.days = [rows for _, rows in self.days]
        self.files, self.options, self.since = {}, {}, None
        shutil.rmtree(self.site.logs)
        self.site.logs.mkdir()

    def teardown(self):
        shutil.rmtree(self.site.folder)

    @initialize(batch_rows=st.sampled_from([25, 100, 1000]), chosen=st.sets(days, max_size=5))
    def begin(self, batch_rows, chosen):
        self.batch_rows = batch_rows
        for day in {8, *chosen}:
            self.write(day, 0, False, False)

    @rule(day=days, bonus=st.integers(0, 2), shuffle=st.booleans(), as_text=st.booleans())
    def write(self, day, bonus, shuffle, as_text):
        self._remove(day)
        rows = self.days[day].with_columns(pl.col("reward") + bonus)
        path = self.site.logs / f"{day}.{'csv' if as_text else 'parquet'}"
        write = pl.DataFrame.write_csv if as_text else pl.DataFrame.write_parquet
        write(shuffled(rows) if shuffle else rows, path)
        self.files[day] = path, rows

    @rule(index=days)
    def delete(self, index):
        if (day := sorted(self.files)[index % len(self.files)]) != 8:
            self._remove(day)

    def _remove(self, day):
        if day in self.files:
            self.files.pop(day)[0].unlink()

    @rule(seed=st.integers(0, 2))
    def change_the_policy(self, seed):
        self.site.policy = timed_log(seed)[1]
        self.site.policy.write_csv(self.site.folder / "policy.csv")

    @rule(
        option=st.sampled_from(
            [
                {"gamma": 0.5},
                {"by": "shop"},
                {"cluster": "episode"},
                {"clip": 1.2},
                {"confidence": 0.8},
                {"estimators": ["wis", "pdis"]},
                {},
            ]
        )
    )
    def change_an_option(self, option):
        self.options = self.options | option if option else {}

    @rule(day=st.integers(1, 8))
    def move_the_window(self, day):
        self.since = self.days[day]["at"][0]

    @rule(seed=st.integers(0, 99))
    def damage_the_cache(self, seed):
        rng = np.random.default_rng(seed)
        for path in sorted((self.site.out / ".offpolicy-cache").iterdir()):
            data = bytearray(path.read_bytes())
            if data and rng.random() < 0.3:
                data[rng.integers(len(data))] ^= 1
                path.write_bytes(data[: None if rng.random() < 0.5 else len(data) // 2])

    @invariant()
    def equals_a_fresh_run(self):
        rows, window = pl.concat(rows for _, rows in self.files.values()), {}
        if self.since:
            rows = rows.filter(pl.col("at").min().over("episode") >= self.since)
            window = {"window": {"since": self.since.isoformat()}}
        found = self.site.run(
            columns={"time": "at"}, batch_rows=self.batch_rows, **self.options, **window
        )
        assert_same_result(self.site.fresh(op.scan_logs(rows, time="at"), **self.options), found)


TestGrowingLog = GrowingLog.TestCase
TestGrowingLog.settings = settings(max_examples=6, stateful_step_count=10)


@pytest.fixture
def files_read(monkeypatch):
    names, read = set(), Piece.read

    def noting(piece, columns=None):
        names.update(Path(part.label).stem for part, _ in piece.parts)
        return read(piece, columns)

    monkeypatch.setattr(Piece, "read", noting)
    return names


def test_a_new_day_reads_only_the_files_whose_episodes_it_continues(site, files_read):
    (site.logs / "2025-01-11.parquet").unlink()
    site.run()
    site.write(site.log)
    expected = site.fresh()
    files_read.clear()
    assert_same_result(expected, site.run())
    assert files_read == {"2025-01-10", "2025-01-11"}


@pytest.mark.parametrize("options", [{"confidence": 0.9}, {"behavior": "estimate"}])
def test_nothing_is_read_again_for_files_that_were_only_touched(site, files_read, options):
    site.run(**options | {"confidence": 0.8})
    for path in site.logs.iterdir():
        path.touch()
    files_read.clear()
    result = site.run(**options)
    assert (result.reused, files_read) == (result.batches, set())


def test_a_late_file_takes_back_the_episodes_that_began_in_it(site):
    (site.logs / "2025-01-05.parquet").unlink()
    site.run(columns={"time": "at"})
    site.write(site.log)
    found = site.run(columns={"time": "at"})
    assert found.reused > 0
    assert_same_result(site.fresh(), found)


def test_unchanged_text_is_not_parsed_again(site, monkeypatch):
    for path in list(site.logs.iterdir()):
        pl.read_parquet(path).write_csv(path.with_suffix(".csv"))
        path.unlink()
    site.run()
    monkeypatch.setattr(staging, "_copy", pytest.fail)
    assert_same_result(site.fresh(), site.run())


@pytest.mark.parametrize("settling", [0, cache._SETTLING_NANOSECONDS])
def test_a_rewrite_of_the_same_size_and_time_is_noticed(site, monkeypatch, settling):
    monkeypatch.setattr(cache, "_SETTLING_NANOSECONDS", settling)
    path = site.folder / "log.csv"
    for reward in (1, 2):
        path.write_text(f"episode,reward\n0,{reward}\n1,{reward}\n")
        os.utime(path, ns=(10**18, 10**18))
        assert site.run(logs="log.csv", policies={}).estimates["value"][0] == reward


def test_a_file_that_changes_during_the_run_is_not_cached(site, monkeypatch):
    read = Piece.read

    def rewriting(piece, columns=None):
        if columns is None:
            monkeypatch.undo()
            site.write(site.log.with_columns(pl.col("reward") + 1))
        return read(piece, columns)

    monkeypatch.setattr(pl, "thread_pool_size", lambda: 1)
    monkeypatch.setattr(Piece, "read", rewriting)
    with pytest.raises(op.InputError, match=r"changed while it was being read|being written"):
        site.run()
    site.write(site.log)
    assert_same_result(site.fresh(), site.run())


@pytest.mark.parametrize("estimators", [["wis"], ["dr"]])
def test_a_bandits_rows_keep_their_places_when_an_earlier_file_goes(site, estimators):
    site.run(bandit=True, estimators=estimators)
    (site.logs / "2025-01-01.parquet").unlink()
    found = site.run(bandit=True, estimators=estimators)
    assert_same_result(
        site.fresh(op.scan_logs(site.logs, bandit=True), estimators=estimators), found
    )
    assert found.reused == found.batches


def test_a_rule_that_spans_files_is_held_against_cached_ones(site):
    site.write(site.log.with_columns(pl.col("step") + 1))
    site.run()
    site.log.head(1).with_columns(episode=-1).write_parquet(site.logs / "0.parquet")
    with pytest.raises(op.LogError, match="starts later") as fresh:
        op.evaluate(site.logs)
    with pytest.raises(op.LogError) as cached:
        site.run()
    assert str(cached.value).startswith(str(fresh.value))


def test_a_cache_of_other_code_is_replaced(site, monkeypatch):
    site.run()
    before = set((site.out / ".offpolicy-cache").iterdir())
    monkeypatch.setattr(cache, "_code_digest", lambda: "another release")
    assert site.run().reused == 0
    assert not before & set((site.out / ".offpolicy-cache").iterdir())


def test_a_chosen_cache_folder_keeps_what_else_it_holds(site):
    (site.folder / "shared").mkdir()
    (site.folder / "shared/notes").write_text("mine")
    results = [site.run(cache="shared", scratch="shared") for _ in range(2)]
    assert results[1].reused == results[1].batches
    assert (site.folder / "shared/notes").read_text() == "mine"


def test_only_this_packages_dataclasses_are_decoded():
    from tests.conftest import Outcome

    with pytest.raises(ValueError, match="not a dataclass of this package"):
        codec.decode(memoryview(b"".join(codec.encode(Outcome(0, "", "")))))
