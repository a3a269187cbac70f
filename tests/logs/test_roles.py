import inspect
import subprocess
import sys

import offpolicy as op
from offpolicy.roles import LOG_ROLES


def test_scan_logs_takes_and_documents_each_role_as_the_table_has_it():
    parameters = inspect.signature(op.scan_logs).parameters
    for name, role in LOG_ROLES.items():
        assert ("Sequence" in str(parameters[name].annotation)) == role.several
        assert f"{name}: " in op.scan_logs.__doc__


def test_the_help_shows_each_role_without_importing_polars():
    command = [sys.executable, "-X", "importtime", "-m", "offpolicy", "check", "--help"]
    done = subprocess.run(command, capture_output=True, check=True, text=True)
    assert "cyclopts" in done.stderr
    assert "polars" not in done.stderr
    words = " ".join(done.stdout.replace("│", " ").split())
    for name, role in LOG_ROLES.items():
        assert f"--{name.replace('_', '-')}" in words
        assert role.help in words
