import json

import polars as pl
import pytest

import offpolicy as op
from offpolicy.converters import dsjson, rllib_files, vw


@pytest.fixture
def convert(tmp_path):
    def run(source, kind):
        if isinstance(source, pl.DataFrame):
            source.write_parquet(tmp_path / "source.parquet")
            source = tmp_path / "source.parquet"
        if isinstance(source, list):
            source = "".join(json.dumps(line) + "\n" for line in source)
        if isinstance(source, str):
            (tmp_path / "source.txt").write_bytes(source.encode())
            source = tmp_path / "source.txt"
        result = op.convert(source, kind, tmp_path / "log.parquet")
        return pl.read_parquet(result.out), result

    return run


@pytest.fixture(params=[False, True], ids=["whole", "in small batches"])
def any_batch_size(request, monkeypatch):
    if request.param:
        for module in (dsjson, rllib_files, vw):
            monkeypatch.setattr(module, "_BATCH_LINES", 2)
        monkeypatch.setattr(rllib_files, "_BATCH_CHARACTERS", 1)
        monkeypatch.setattr(rllib_files, "_BATCH_ROWS", 2)
