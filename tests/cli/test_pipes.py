"""An exit code tells the outcome, whether or not anyone reads what is printed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import offpolicy as op

ROOT = Path(__file__).parents[2]


@pytest.fixture
def job(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text(
        f"logs = '{ROOT / 'data/commute.parquet'}'\nout = 'out'\n"
        f"policies.new = '{ROOT / 'data/policy.csv'}'\ngates.lift_above = 1000"
    )
    return path


@pytest.mark.parametrize("format", ["table", "json"])
@pytest.mark.parametrize("code", [0, 2, 3])
def test_a_reader_that_has_gone_changes_no_exit_code(job, format, code):
    (bad := job.with_name("bad.csv")).write_text("episode,step,reward,propensity\n1,0,1,2\n")
    command = {0: ["check", "data/commute.parquet"], 2: ["check", bad], 3: ["run", job]}[code]
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        command = [sys.executable, "-m", "offpolicy", *command, "--format", format]
        assert subprocess.call(command, stdout=pipe, stderr=pipe, cwd=ROOT) == code


def test_a_connection_that_breaks_during_a_job_is_a_failure(job, cli, monkeypatch):
    def broken(*_, **__):
        raise BrokenPipeError

    monkeypatch.setattr(op, "run", broken)
    assert cli("run", job).code == 1
