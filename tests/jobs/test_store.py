"""A job needs nothing of its `out` but a `Store`."""

import shutil
import sys
from contextlib import contextmanager, nullcontext

import pytest

import offpolicy as op
from offpolicy.jobs.store import HISTORY, HISTORY_COPY, RUNS, Store


class Bucket(Store):
    """Objects by name, with no links and no folders."""

    def __init__(self, disk):
        self.objects, self.disk = {}, disk

    def require_apart(self, sources):
        pass

    def locked(self):
        return nullcontext()

    @contextmanager
    def private(self, purpose, parent):
        folder = self.disk / purpose
        folder.mkdir()
        for name in [name for name in self.objects if name.startswith(f"{purpose}/")]:
            (self.disk / name).write_bytes(self.objects.pop(name))
        yield folder
        for file in list(folder.glob("*")):
            self.objects[f"{purpose}/{file.name}"] = file.read_bytes()
        shutil.rmtree(folder, ignore_errors=True)

    def runs(self):
        return sorted({name.split("/")[1] for name in self.objects if name.startswith(RUNS)})

    def latest(self):
        return self.objects.get("latest")

    def read(self, name):
        return self.objects.get(name)

    def publish(self, run, files):
        self.objects |= {f"{RUNS}/{run}/{name}": data for name, data in files.items()}
        self.objects |= {"latest": run, HISTORY_COPY: files[HISTORY]}

    def prune(self, runs):
        old = tuple(f"{RUNS}/{run}/" for run in runs)
        self.objects = {n: data for n, data in self.objects.items() if not n.startswith(old)}


def test_another_store_keeps_the_history_and_the_increments(site, monkeypatch):
    bucket = Bucket(site.folder)
    monkeypatch.setattr(sys.modules[op.run.__module__], "FolderStore", lambda _: bucket)
    *_, last = runs = [site.run(keep=2) for _ in range(3)]
    names = [run.run for run in runs]
    assert last.history["run"].unique(maintain_order=True).to_list() == names
    assert (bucket.runs(), bucket.latest()) == (names[1:], names[-1])
    assert runs[0].reused == 0 < last.reused == last.batches
    assert not site.out.exists()


@pytest.mark.parametrize("logs", [".", "out", "out/runs", "*/latest", "out/estimates.parquet"])
def test_a_first_run_refuses_logs_that_its_results_would_join(site, logs):
    with pytest.raises(op.FileError, match="among the logs"):
        site.run(logs=["logs", logs])
    assert not site.out.exists()
