import subprocess
import sys
import time

import pytest

# The hash stands in for a long kernel: it releases the GIL, and hears no signal.
HELD_UP = """
import hashlib
from offpolicy.cli.stopping import stop_on_sigterm
from offpolicy.files.replacing import replacing

stop_on_sigterm()
with replacing("out.csv") as (partial,):
    partial.write_text("half")
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
"""
SIMULATING = ["-m", "offpolicy", "simulate", "commute", "--episodes", str(10**10), "--out"]


@pytest.mark.parametrize("arguments", [["-c", HELD_UP], [*SIMULATING, "out.csv"]])
def test_sigterm_ends_endless_work_and_leaves_the_old_file(tmp_path, arguments):
    (tmp_path / "out.csv").write_text("old")
    with subprocess.Popen([sys.executable, *arguments], cwd=tmp_path) as process:
        try:
            while not any(path.stat().st_size for path in tmp_path.glob(".*.partial")):
                assert process.poll() is None
                time.sleep(0.02)
            time.sleep(0.1)
            process.terminate()
            assert process.wait(60) == 143
        finally:
            process.kill()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "old"}
