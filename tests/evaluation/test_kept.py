"""Later passes give one result, whether rows were kept in memory, on disk or not at all."""

import pytest

import offpolicy as op
from offpolicy.cache.shelves import FolderShelf
from offpolicy.evaluation import kept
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
