"""A job deletes and replaces only its own files, and its history outlives its sets."""

import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

import offpolicy as op
from tests.jobs.conftest import Site, runs_in

RELEASED = Path(__file__).parents[1] / "released/job"
OLD_NAME = "2001-01-01T000000.000000Z"


def test_the_users_files_in_out_stay(site):
    site.run(keep=2)
    names = [".cache/" + "0" * 32, ".cache/pip/x", ".scratch/x", ".partial/x", "runs/mine/x"]
    mine = [site.out / name for name in (*names, f"runs/{OLD_NAME}/x")]
    mine.append((site.out / "latest").resolve() / "notes.txt")
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    (site.out / "best").symlink_to("latest/gone.html")
    second, *_ = (site.run(keep=2).run for _ in range(3))
    assert [path.read_text() for path in mine] == ["mine"] * len(mine)
    assert (site.out / "best").is_symlink()
    assert not (site.out / "runs" / second).exists()


def test_a_users_own_link_called_latest_is_not_moved(site):
    (site.out / "runs/trial").mkdir(parents=True)
    (site.out / "latest").symlink_to("runs/trial")
    with pytest.raises(op.FileError, match="would be lost"):
        site.run()


def test_a_set_that_never_became_the_latest_does_not_push_out_the_one_that_was(site):
    good, unpublished = site.run(keep=2).run, site.run(keep=2).run
    (site.out / "latest").unlink()
    (site.out / "latest").symlink_to(f"runs/{good}")
    new = site.run(keep=2)
    assert sorted(path.name for path in (site.out / "runs").iterdir()) == [good, new.run]
    assert runs_in(new.history) == [good, unpublished, new.run]


@pytest.mark.parametrize("logs", ["out", "out/latest", "*/runs/*/*.parquet", "out/*.json", "alias"])
def test_results_are_never_read_as_logs(site, logs):
    site.run()
    (site.folder / "alias").mkdir()
    (site.folder / "alias/a.parquet").symlink_to(site.out / "estimates.parquet")
    with pytest.raises(op.FileError, match="among the logs"):
        site.run(logs=["logs", logs])


@pytest.mark.parametrize(
    "lose",
    [
        lambda out: shutil.rmtree((out / "latest").resolve()),
        lambda out: shutil.rmtree(out / "runs"),
        lambda out: (out / "latest").unlink(),
        lambda out: (out / "history.parquet").write_bytes(b"PAR1"),
        lambda out: pl.DataFrame({"x": [1]}).write_parquet(out / "latest/history.parquet"),
    ],
)
def test_the_history_survives(site, lose):
    before = [site.run(keep=2) for _ in range(3)][-1].history
    lose(site.out)
    after = site.run(keep=2)
    assert after.history.head(-2).equals(before)
    assert any("history is missing or damaged" in note for note in after.notes)


def test_a_history_of_which_no_copy_is_sound_is_not_replaced(site):
    site.run()
    for name in ("history.parquet", ".offpolicy-history"):
        (site.out / name).write_text("damaged")
    with pytest.raises(op.FileError, match="start the history anew"):
        site.run()


@pytest.mark.parametrize("loses_newest", [False, True])
def test_a_job_carries_on_from_the_folder_of_the_first_release(tmp_path, loses_newest):
    """Three runs of 0.1.0 wrote it; the paths in its manifests were then made relative."""
    folder = Path(shutil.copytree(RELEASED, tmp_path / "job", symlinks=True))
    older, newest = sorted((folder / "out/runs").iterdir())
    if loses_newest:
        shutil.rmtree(newest)
    before = pl.read_parquet((older if loses_newest else newest) / "history.parquet")
    run = op.run(folder / "job.toml")
    history = pl.read_parquet(folder / "out/history.parquet")
    assert history.select(before.columns).head(-2).equals(before)
    assert len(runs_in(history)) == 4 - loses_newest
    assert history["value"].to_list() == pytest.approx([0.5, 0.8] * (4 - loses_newest))
    kept = sorted(path.name for path in (folder / "out/runs").iterdir())
    assert kept == [(older if loses_newest else newest).name, run.run]


@pytest.mark.parametrize("logs", ["logs", "logs/*.parquet"])
def test_the_jobs_own_folder_is_no_pattern(tmp_path, logs):
    for name in ("exp[12]", "exp1"):
        (tmp_path / name).mkdir()
    site, other = Site.at(tmp_path / "exp[12]"), Site.at(tmp_path / "exp1")
    other.write(other.log.with_columns(reward=0.0))
    assert site.run(logs=logs).estimates.equals(site.run().estimates)
    shutil.rmtree(site.logs)
    with pytest.raises(op.FileError, match="matches no file"):
        site.run(logs=logs)


def test_a_tilde_of_no_user_is_part_of_a_name(site):
    site.logs.rename(site.folder / "~logs")
    assert site.run(logs="~logs").steps == site.log.height


def test_a_system_without_flock_is_told_so(site, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    done = cli("run", site.job())
    assert (done.code, "cannot run on Windows" in done.err, site.out.exists()) == (2, True, False)


@pytest.mark.parametrize("logs", [".", "out", "out/runs", "*/latest", "out/estimates.parquet"])
def test_a_first_run_refuses_logs_that_its_results_would_join(site, logs):
    with pytest.raises(op.FileError, match="among the logs"):
        site.run(logs=["logs", logs])
    assert not site.out.exists()
