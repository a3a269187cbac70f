"""Values of any type, and users' text, in every output format."""

import csv
import io
import json
import sys
from datetime import timedelta
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import offpolicy as op
from offpolicy.cli.app import run
from offpolicy.files.spelling import inert, unguarded
from offpolicy.files.writing import write_table


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("values", "spelled"),
    [
        (pl.Series([b"\x00\xff", None]), "00ff"),
        (pl.Series([timedelta(seconds=-1.5), None]), -1.5),
        (pl.Series([[1, None], None]), [1, None]),
        (pl.Series([[b"a"], None], dtype=pl.Array(pl.Binary, 1)), ["61"]),
        (pl.Series([{"id": [b"a"], "s": '"}'}, None]), {"id": ["61"], "s": '"}'}),
        (
            pl.Series(pa.array([[(1, b"a")], None], pa.map_(pa.int64(), pa.binary()))),
            [{"key": 1, "value": "61"}],
        ),
    ],
)
def test_logs_of_any_type_are_written_as_text(cli, values, spelled):
    pl.DataFrame({"reward": [1.0, 2.0], "extra": values}).write_parquet("log.parquet")
    for out in ("o.jsonl", "o.csv"):
        assert cli("annotate", "log.parquet", "--bandit", "--out", out).code == 0
    lines = Path("o.jsonl").read_text().splitlines()
    assert [json.loads(line)["extra"] for line in lines] == [spelled, None]
    cell, empty = (row["extra"] for row in csv.DictReader(Path("o.csv").read_text().splitlines()))
    assert (cell if isinstance(spelled, str) else json.loads(cell), empty) == (spelled, "")


def test_binary_keys_are_printed_in_hexadecimal(cli):
    log = pl.DataFrame({"state": [b"\xff\x01"], "reward": [2.0]})
    log.write_parquet("log.parquet")
    found = cli("values", "log.parquet", "--bandit", "--format", "json").json
    assert found["values"][0]["state"] == "ff01"
    assert "\nff01,2.0" in cli("values", "log.parquet", "--bandit", "--format", "csv").out
    assert "ff01" in cli("values", "log.parquet", "--bandit").out


def test_a_table_that_would_not_read_back_is_refused():
    with pytest.raises(op.FileError, match=r"'state' holds Binary.*\.parquet"):
        write_table(pl.DataFrame({"state": [b"a"]}), "o.csv")


def test_what_a_format_cannot_hold_gets_a_message():
    with pytest.raises(op.FileError, match=r"Cannot write o\.parquet"):
        write_table(pl.DataFrame({"x": [{}]}), "o.parquet")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii"])
def test_json_and_csv_are_the_same_on_any_code_page(monkeypatch, encoding):
    shops = ["café", "\U0001f6d2\x9b"]
    pl.DataFrame({"state": shops, "reward": [1.0, 2.0]}).write_parquet("log.parquet")

    def printed(format):
        pipe = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        monkeypatch.setattr(sys, "stdout", pipe)
        assert run(["values", "log.parquet", "--bandit", "--format", format]) == 0
        return pipe.buffer.getvalue()

    assert [row["state"] for row in json.loads(printed("json").decode("ascii"))["values"]] == shops
    assert pl.read_csv(printed("csv"))["state"].to_list() == shops


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_formulas_are_guarded_and_numbers_are_not(dtype):
    formulas = ["=1+1", "+A1", "-2+3", "@x", " =1", "\tx", "'=1", "'-5"]
    harmless = ["-5", "+1.5e3", "a=b", "'quoted'", "", None]
    guarded = inert(pl.DataFrame({"=name": pl.Series(formulas + harmless, dtype=dtype)}))
    assert guarded["'=name"].to_list() == [f"'{text}" for text in formulas] + harmless
    assert guarded.select(unguarded(pl.first())).to_series().to_list() == formulas + harmless


@pytest.mark.parametrize("out", ["t.csv", "t.tsv"])
def test_written_tables_are_inert_and_read_back(out):
    states = ["=1+1", "'=1+1", "-x", "@a", "\tx", "'plain", "-5"]
    table = pl.DataFrame({"=s": states, "action": -1, "probability": 1.0})
    write_table(table, out)
    header, *rows = Path(out).read_text().splitlines()
    assert [line.lstrip('"')[0] for line in (header, *rows)] == ["'"] * 7 + ["-"]
    assert rows[-1].replace("\t", ",") == "-5,-1,1.0"
    assert sorted(op.Policy(out, "=s").table.rows()) == sorted(table.rows())


def test_control_characters_are_spelled_out():
    text = "\x1b[2J\u202ex"
    log = op.scan_logs(pl.DataFrame({"reward": [1.0, 2.0], text: text}), bandit=True, state=text)
    with pytest.raises(op.FileError) as refusal:
        op.scan_logs(text)
    written = op.simulate("gridworld", episodes=1, out=f"{text}.csv")
    results = op.evaluate(log, by=text), op.values(log)
    for shown in (*map(repr, results), written.summary(), str(refusal.value)):
        assert r"\x1b[2J\u202ex" in shown
        assert not {"\x1b", "\u202e"} & set(shown)
