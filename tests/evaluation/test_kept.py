"""Later passes give one result, whether rows were kept in memory, on disk or not at all."""

from dataclasses import replace

import polars as pl
import pytest

import offpolicy as op
from offpolicy.cache.entries import Cache
from offpolicy.cache.shelves import FolderShelf
from offpolicy.evaluation import kept, work
from offpolicy.logs.sources.reader import Piece
from tests.samples import assert_same_result, example

QUESTIONS = [
    {"by": "group"},
    {"assume": "markov", "clip": 1.2},
    {"metrics": {"median": op.Metric("reward", quantile=0.5), "mean": "reward"}},
]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Evaluates, and counts how often whole rows are read."""
    log, policy, _ = example(episodes=300)
    log, read = log.with_columns(group=log["episode"] % 2), Piece.read

    def evaluated(**options):
        rows = []

        def counted(piece, names=None):
            rows.append((piece.stop - piece.start) * (names is None))
            return read(piece, names)

        monkeypatch.setattr(Piece, "read", counted)
        logs = op.scan_logs(log, batch_rows=200, scratch=tmp_path)
        result = op.evaluate(logs, policy, gamma=0.9, **options)
        assert not list(tmp_path.iterdir())
        return result, sum(rows) / log.height

    return evaluated


@pytest.mark.parametrize("options", QUESTIONS, ids=lambda options: next(iter(options)))
@pytest.mark.parametrize("limit", ["_MOST_NUMBERS_IN_MEMORY", None])
def test_kept_rows_spare_reading_and_change_nothing(run, monkeypatch, limit, options):
    if limit:
        monkeypatch.setattr(kept, limit, 0)
    found, reads = run(**options)
    monkeypatch.setattr(kept, "_MOST_COLUMNS", 0)
    expected, more_reads = run(**options)
    assert_same_result(found, expected)
    assert reads <= more_reads / 2


def test_a_disk_without_room_has_the_log_read_again(run, monkeypatch):
    expected, _ = run()
    monkeypatch.setattr(kept, "_MOST_NUMBERS_IN_MEMORY", 0)
    monkeypatch.setattr(FolderShelf, "write", lambda *_: False)
    found, reads = run()
    assert_same_result(found, expected)
    assert reads == 2


def test_a_lost_file_is_an_error(run, monkeypatch):
    monkeypatch.setattr(kept, "_MOST_NUMBERS_IN_MEMORY", 0)
    monkeypatch.setattr(FolderShelf, "read", lambda *_: None)
    with pytest.raises(op.FileError, match="temporary file was lost"):
        run()


def test_nothing_is_kept_for_a_policy_that_gets_no_model(monkeypatch):
    added = []
    monkeypatch.setattr(kept.Held, "add", lambda *arguments: added.append(arguments))
    op.evaluate(example()[0], pl.col("target"))
    assert not added


def test_a_cache_serves_own_predictions_beside_a_fitted_logger(tmp_path):
    log, policy, _ = example(episodes=300, longest=1)
    logs = op.scan_logs(log.drop("propensity"), bandit=True, features="state", behavior="estimate")
    found, expected = (
        op.evaluate(each, policy, q_hat="q_hat", v_hat="v_hat")
        for each in (replace(logs, cache=Cache(tmp_path)), logs)
    )
    assert_same_result(found, expected)


def test_the_predictions_held_at_once_do_not_grow_with_the_metrics(monkeypatch):
    log, policy, _ = example(episodes=300, longest=1)
    held, summary = [], work.Work._summary

    def counted(self, rows):
        held.append(len(rows.episodes) * len(self.predictors))
        return summary(self, rows)

    monkeypatch.setattr(work.Work, "_summary", counted)
    monkeypatch.setattr(work, "_MOST_WEIGHTS", 600)
    op.evaluate(log, policy, estimators="wdr", metrics=dict.fromkeys("abcd", "reward"))
    assert 0 < max(held) <= 600
