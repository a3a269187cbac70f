"""`out` in a bucket: history and increments without a disk, and sets that stay whole."""

import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path

import polars as pl
import pytest

import offpolicy as op
from benchmarks.buckets import kill_at_request, latest_set
from benchmarks.jobs import COMMAND
from offpolicy.files import buckets
from offpolicy.files.storage import storage_options
from tests import object_store
from tests.jobs.conftest import Site, runs_in
from tests.lakes import Delta
from tests.object_store import FAIL, LOSE_ANSWER, REFUSE, STALL, objects
from tests.samples import assert_same_result

endpoint, on_s3 = object_store.endpoint, object_store.on_s3
relay, impatient = object_store.relay, object_store.impatient
RELEASED = Path(__file__).parents[1] / "released/job"


@pytest.fixture
def out(on_s3, relay):
    return f"{on_s3({})}/night's results"


@pytest.fixture
def job(site, out):
    """A job that has run once, and would now give another answer."""
    job = site.job(out=out, cache=False, estimators="wis", keep=2, batch_rows=None)
    op.run(job)
    site.log = site.log.with_columns(pl.col("reward") + 1)
    site.write(site.log)
    return job


def is_commit(method, path):
    return method == "PUT" and path.endswith("latest.json")


def sets_in(stored):
    return sorted({name.split("/")[1] for name in stored if name.startswith("runs/")})


def test_each_night_in_an_empty_folder(tmp_path, on_s3, endpoint):
    (tmp_path / "all").mkdir()
    whole = Site.at(tmp_path / "all")
    days = sorted(whole.logs.iterdir())[:6]
    root = on_s3({"policy.csv": whole.policy.write_csv()})
    keys = {"logs": f"{root}/logs", "out": f"{root}/out", "policies": {"new": f"{root}/policy.csv"}}
    runs = []
    for night in (len(days) - 2, len(days) - 1, len(days)):
        on_s3({f"logs/{day.name}": day.read_bytes() for day in days[:night]})
        (folder := tmp_path / str(night)).mkdir()
        runs.append(Site(folder, None, None).run(**keys, keep=2))
        assert [path.name for path in folder.iterdir()] == ["job.toml"]
    assert_same_result(whole.fresh(pl.read_parquet(days)), runs[-1])
    assert runs[0].reused == 0 and runs[-1].reused >= runs[-1].batches / 2
    stored, names = objects(endpoint, f"{root}/out"), [run.run for run in runs]
    assert runs_in(pl.read_parquet(stored["history.parquet"])) == names
    assert sets_in(stored) == names[1:]
    assert latest_set(stored)["estimates.parquet"].equals(runs[-1].estimates)
    assert pl.read_ndjson(stored["latest.json"])["folder"].item() == f"{root}/out/runs/{names[-1]}"


def test_the_cache_is_pruned_and_may_be_damaged(site, out, on_s3, endpoint):
    def entries():
        return set(objects(endpoint, f"{out}/.offpolicy-cache"))

    site.log.write_parquet(site.folder / "one.parquet")
    options = {"logs": "one.parquet", "out": out, "batch_rows": 1000}
    site.run(**options)
    first = entries()
    on_s3({f"{out.split('/', 3)[3]}/.offpolicy-cache/{name}": b"cut" for name in first})
    assert_same_result(site.fresh(), site.run(**options))
    site.run(**options, gamma=0.5)
    assert first - entries()


def test_the_cache_may_lie_apart_from_out(site, out):
    for options in ({"cache": out}, {"out": out, "cache": "kept"}):
        site.run(**options, batch_rows=1000)
        again = site.run(**options, batch_rows=1000)
        assert again.reused == again.batches
    assert not (site.out / ".offpolicy-cache").exists()


def test_a_server_that_goes_down_while_a_set_is_published(job, out, relay, endpoint, cli):
    old = latest_set(objects(endpoint, out))["estimates.parquet"]
    for name, code in (("gates.parquet", 1), ("latest.json", 1), ("results/history.parquet", 0)):
        relay.requests.clear()
        relay.fault = lambda *_, name=name: (
            FAIL if any(m == "PUT" and name in path for m, path in relay.requests) else None
        )
        done = cli("run", job)
        found = latest_set(objects(endpoint, out))["estimates.parquet"]
        assert (done.code, found.equals(old)) == (code, code == 1)
    assert "tidying up is left" in done.out
    relay.fault = lambda *_: None
    last = op.run(job)
    assert len(runs_in(last.history)) == 3
    assert sets_in(objects(endpoint, out)) == runs_in(last.history)[1:]


@pytest.mark.parametrize("where", ["estimates.parquet", "latest.json"])
def test_a_server_that_stalls(job, out, relay, impatient, endpoint, cli, where):
    before = objects(endpoint, out)["latest.json"]
    relay.fault = lambda method, path: STALL if method == "PUT" and where in path else None
    done = cli("run", job)
    assert (done.code, "failed or stalled" in done.err) == (1, True)
    assert objects(endpoint, out)["latest.json"] == before


def test_a_delta_table_whose_server_fails_is_a_fault_too(site, on_s3, relay, cli):
    root = on_s3({})
    table = Delta(root, site.log, options=storage_options(root))
    relay.fault = lambda _, path: FAIL if "_last_checkpoint" in path else None
    done = cli("run", site.job(logs={"table": table.path}))
    assert (done.code, "503" in done.err) == (1, True), done.err


def test_a_kill_just_before_the_pointer_moves(site, job, out, relay, endpoint):
    before = latest_set(objects(endpoint, out))["history.parquet"]
    assert kill_at_request(job, relay, is_commit, arrives=False)
    assert latest_set(objects(endpoint, out))["history.parquet"].equals(before)
    assert len(sets_in(objects(endpoint, out))) == 2
    after = op.run(job)
    assert_same_result(site.fresh(estimators="wis"), after)
    assert (
        sets_in(objects(endpoint, out)) == runs_in(after.history) == [*runs_in(before), after.run]
    )


def test_sigterm_during_a_stall_is_logged(job, out, relay, endpoint):
    before = objects(endpoint, out)["latest.json"]

    def stall(method, path):
        if method == "PUT" and "estimates" in path:
            child.terminate()
            return STALL
        return None

    relay.fault = stall
    with subprocess.Popen([*COMMAND, job], stdout=subprocess.PIPE) as child:
        logged = json.loads(child.stdout.read())
    assert (child.returncode, logged["exit_code"], logged["status"]) == (143, 143, "stopped")
    assert objects(endpoint, out)["latest.json"] == before


def test_a_run_whose_answer_was_lost_knows_that_it_won(job, out, relay, endpoint):
    faults = iter([LOSE_ANSWER])
    relay.fault = lambda *request: next(faults, None) if is_commit(*request) else None
    run = op.run(job)
    assert next(faults, None) is None
    assert latest_set(objects(endpoint, out))["estimates.parquet"].equals(run.estimates)


@pytest.mark.parametrize(("scheme", "is_first"), [("s3", True), ("s3", False), ("gs", False)])
def test_of_two_runs_at_once_one_wins(site, out, relay, endpoint, is_first, scheme):
    job = site.job(out=out.replace("s3", scheme, 1), cache=False, estimators="wis")
    earlier = [] if is_first else [op.run(job).run]
    both = threading.Barrier(2, timeout=60)

    def meet(*request):
        if is_commit(*request):
            both.wait()

    relay.fault = meet
    with ThreadPoolExecutor(2) as pool:
        lost, won = sorted(
            [pool.submit(op.run, job) for _ in "ab"], key=lambda f: not f.exception()
        )
    assert isinstance(lost.exception(), BlockingIOError)
    stored = objects(endpoint, out)
    names = [*earlier, won.result().run]
    assert runs_in(latest_set(stored)["history.parquet"]) == sets_in(stored) == names


@pytest.mark.parametrize("header", ["if-match", "if-none-match"])
def test_a_server_that_ignores_conditions_is_refused(site, out, relay, header):
    relay.ignored_headers = [header]
    with pytest.raises(op.FileError, match="ignores the conditions"):
        site.run(out=out)


def test_keys_that_may_not_write_are_told_before_the_logs_are_read(site, out, relay):
    relay.fault = lambda method, _: REFUSE if method == "PUT" else None
    with pytest.raises(op.FileError, match="may list, read, write and delete"):
        site.run(out=out, logs="nothing")


@pytest.mark.parametrize("name", ["latest.json", "history.parquet"])
@pytest.mark.parametrize("data", [b"{}", b"[1]", b"mine"])
def test_an_object_of_the_users_is_never_replaced(site, on_s3, endpoint, name, data):
    root = on_s3({name: data})
    with pytest.raises(op.FileError, match="would be lost"):
        site.run(out=root)
    assert objects(endpoint, root) == {name: data}


def test_a_set_with_a_file_of_the_users_stays(job, out, on_s3, endpoint):
    (first,) = sets_in(objects(endpoint, out))
    mine = {f"runs/{first}/notes.txt": b"mine", "runs/2001-01-01T000000.000000Z/x": b"mine"}
    on_s3({f"{out.split('/', 3)[3]}/{name}": data for name, data in mine.items()})
    for _ in range(3):
        op.run(job)
    assert mine.keys() | {f"runs/{first}/estimates.parquet"} <= objects(endpoint, out).keys()


@pytest.mark.parametrize("logs", ["", "/out", "/*/runs", "/**/*.parquet", "/out/history.parquet"])
def test_results_are_never_read_as_logs(site, on_s3, logs):
    root = on_s3({})
    with pytest.raises(op.FileError, match="among the logs"):
        site.run(logs=root + logs, out=f"{root}/out")


def test_the_history_survives(job, out, endpoint):
    for number, lost in enumerate(["latest.json", "history.parquet", "runs/"], 2):
        buckets.delete(f"{out}/{name}" for name in objects(endpoint, out) if name.startswith(lost))
        assert len(runs_in(op.run(job).history)) == number


def test_a_folder_of_the_first_release_carries_on_in_a_bucket(tmp_path, on_s3, endpoint):
    folder = Path(shutil.copytree(RELEASED, tmp_path / "job"))
    files = (path for path in (folder / "out").rglob("*") if path.is_file())
    root = on_s3({str(path.relative_to(folder)): path.read_bytes() for path in files})
    text = (folder / "job.toml").read_text()
    (folder / "job.toml").write_text(text.replace('"out"', f'"{root}/out"'))
    before, run = pl.read_parquet(folder / "out/history.parquet"), op.run(folder / "job.toml")
    history = pl.read_parquet(BytesIO(objects(endpoint, f"{root}/out")["history.parquet"]))
    assert history.select(before.columns).head(-2).equals(before)
    assert runs_in(history)[-1] == run.run


@pytest.fixture
def container(monkeypatch, on_s3):
    """A container of Azurite, Microsoft's emulator."""
    if not (program := shutil.which("azurite-blob")):
        pytest.skip("azurite-blob is not on the path")
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", "0", "--disableTelemetry"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"night:{object_store.AZURE_KEY}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stdout if "listens" in line).split()[-1]
            object_store.new_container(address, "night", "logs")
            monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "night")
            monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", object_store.AZURE_KEY)
            monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"{address}/night")
            yield
        finally:
            server.kill()


def test_on_azure(site, container):
    root = "abfss://logs@night.dfs.core.windows.net"
    buckets.put("az://logs/policy.csv", site.policy.write_csv().encode())
    table = Delta(f"{root}/lake", site.log, options=storage_options(root))
    options = {"logs": table.path, "out": f"{root}/out", "keep": 2, "batch_rows": 1000}
    *_, last = runs = [site.run(**options, policies={"new": "az://logs/policy.csv"}) for _ in "abc"]
    assert_same_result(site.fresh(), last)
    assert (last.reused, runs_in(last.history)) == (last.batches, [run.run for run in runs])
    assert buckets.children(f"{root}/out/runs")[1] == runs_in(last.history)[1:]
