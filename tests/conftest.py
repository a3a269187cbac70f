import gc
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from offpolicy.cli.app import run

# Workers and the commands that tests start share the cores, where waiting threads must not spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Each of those commands would otherwise compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spares the garbage collector the libraries and the tests themselves."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets. Tests skip without it, and fail if it lacks a file."""
    folder = os.environ.get("OFFPOLICY_PUBLIC_DATA")
    if not folder:
        pytest.skip("OFFPOLICY_PUBLIC_DATA is not set")
    return Path(folder)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys):
    """Run the command in this process."""

    def invoke(*arguments):
        code = run([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return invoke


@pytest.fixture(scope="session")
def client():
    """A Dask client with two workers on this machine."""
    from benchmarks.jobs import local_cluster

    with local_cluster(2) as client:
        yield client
