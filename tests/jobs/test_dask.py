"""A real cluster of two worker processes on the loopback address."""

import os
import signal
import socket
import time

import dask
import pytest

import offpolicy as op
from benchmarks.jobs import assert_equal, local_cluster
from offpolicy import cluster
from offpolicy.logs.sources.reader import Piece
from offpolicy.progress import reporting_to
from tests.samples import shuffled


def assert_equal_results(expected, found):
    for name, table in expected.tables().items():
        assert_equal(found.tables()[name], table)


@pytest.mark.parametrize("name", ["logs", "shuffled.parquet", "shuffled.csv"])
def test_workers_read_the_files(site, client, monkeypatch, name):
    shuffled(site.log).write_parquet(site.folder / "shuffled.parquet")
    shuffled(site.log).write_csv(site.folder / "shuffled.csv")
    monkeypatch.chdir(site.folder)
    (scratch := site.folder / "scratch").mkdir()
    logs = op.scan_logs(name, batch_rows=60, scratch=scratch)
    expected = site.fresh(logs, by="shop")
    monkeypatch.setattr(Piece, "read", pytest.fail)
    found = site.fresh(logs, by="shop", executor=client.get_executor(pure=False))
    assert_equal_results(expected, found)
    assert not list(scratch.iterdir())


def test_the_commands_take_a_scheduler(site, client, cli, monkeypatch):
    address, expected = client.scheduler.address, site.fresh()
    monkeypatch.setattr(Piece, "read", pytest.fail)
    policy = f"new={site.folder / 'policy.csv'}"
    done = cli(
        "evaluate", site.logs, "--policy", policy, "--scheduler", address, "--format", "json"
    )
    assert done.json["steps"] == site.log.height
    runs = [site.run(scheduler=address) for _ in range(2)]
    assert [run.reused for run in runs] == [0, runs[1].batches]
    assert_equal_results(expected, runs[1])
    assert cli("run", site.job(), "--scheduler", address).code == 0


@pytest.mark.parametrize("activity", ["Gathering episodes", "Weighing episodes"])
def test_a_worker_may_be_killed(site, client, activity):
    client.wait_for_workers(2, 60)
    victim, killed = min(client.run(os.getpid).values()), []

    def kill(task, _done, _total):
        if task == activity and not killed:
            killed.append(os.kill(victim, signal.SIGKILL))

    logs = op.scan_logs(site.logs, batch_rows=20)
    with reporting_to(kill):
        found = site.fresh(logs, executor=client.get_executor(pure=False))
    assert killed
    assert_equal_results(site.fresh(logs), found)


@pytest.mark.parametrize("address", ["", "nonsense://127.0.0.1", "tcp://127.0.0.1:port"])
def test_a_bad_address_is_named(site, cli, address):
    done = cli("evaluate", site.logs, "--scheduler", address)
    assert (done.code, "address cannot be used" in done.err) == (2, True)


def test_a_scheduler_that_does_not_answer_is_a_fault_of_the_machine(site, cli):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        closed.bind(("127.0.0.1", 0))
        done = cli("run", site.job(scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}"))
    assert (done.code, "does not answer" in done.err) == (1, True)


def test_the_loss_of_every_worker_is_an_error(site, monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_FOR_A_NEW_WORKER", 0.5)
    with local_cluster(1) as client:

        def stop(*_):
            client.cluster.scale(0)
            while client.nthreads():
                time.sleep(0.05)

        logs = op.scan_logs(site.logs, batch_rows=20)
        with reporting_to(stop), pytest.raises(ConnectionError, match="has had no worker"):
            site.fresh(logs, executor=client.get_executor(pure=False))
