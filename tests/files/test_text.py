import gzip
import json
from datetime import UTC, date, datetime

import polars as pl
import pytest

from offpolicy import FileError
from offpolicy.files.text import TextTable

NAMES = ["state", "action", "reward"]
CLEAN = "state,action,reward\n1,left,0.5\n2,right,-1250.25\n"
ROWS = [(1, "left", 0.5), (2, "right", -1250.25)]


@pytest.fixture
def read(tmp_path):
    def read_file(content, name="log.csv", columns=None, keys=("state", "action")):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = TextTable(str(path), NAMES)
        wanted = columns or [c.strip() for c in table.schema if c.strip().lower() in NAMES]
        return table.scan(wanted, [name for name in wanted if name.lower() in keys]).collect()

    return read_file


@pytest.fixture
def column(read):
    def read_column(cells, *, key=False, separator="\t"):
        text = f"action{separator}reward\n" + "".join(f"a{separator}{cell}\n" for cell in cells)
        return read(text, keys=["reward"] if key else [])["reward"]

    return read_column


SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'state,action,reward\n1,left,"0,5"\n2,right,"-1250,25"\n',
    "grouped": 'state,action,reward\n1,left,0.5\n2,right,"-1,250.25"\n',
    "grouped by points": "state;action;reward\n1;left;0,5\n2;right;−1.250,25\n",
    "header case": CLEAN.replace("state,action", " State , ACTION"),
    "spaces": CLEAN.replace(",", " , "),
    "space before quotes": 'state, "action", "reward"\n1, "left", 0.5\n2, "right", -1250.25\n',
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": 'Rewards, by "state\n\nstate,CA\n' + CLEAN,
    "padded title": "\ufeffMarch,,\n,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": CLEAN.replace("5\n", "5,\n"),
    "index": ",state,action,reward\n0,1,left,0.5\n1,2,right,-1250.25\n",
    "percent": "state,action,reward\n1,left,50%\n2,right,-125025 %\n",
    "whole floats": CLEAN.replace("1,l", "1.0,l").replace("2,r", "2.0,r"),
    "unused columns": 'x,x,"a\nb",state,action,reward\n,,,1,left,0.5\n,,"\n",2,right,-1250.25',
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving_give_the_clean_table(read, way):
    table = read(SAVED[way])
    assert table.rows() == ROWS
    assert table.dtypes == [pl.Int64, pl.String, pl.Float64]


def test_compressed_file_with_brackets_in_its_name(read):
    assert read(gzip.compress(CLEAN.encode()), "log [1].csv.gz").rows() == ROWS


@pytest.mark.parametrize(
    "odd", ["007", "1e5", "12345678901234567890", "+1", "1.10", "nan", "1,2", "1.000"]
)
def test_ids_keep_their_spelling_however_late_they_come(column, odd):
    cells = [*map(str, range(2000)), odd]
    assert column(cells, key=True).to_list() == cells


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1"] * 2000 + ["0.5"], [1.0] * 2000 + [0.5]),
        ([""] * 2000 + ["TRUE", "False"], [None] * 2000 + [True, False]),
        (["1"] * 2000 + [" 2 ", "0,5"], [1.0] * 2000 + [2.0, 0.5]),
        (["1,234", "2.5"], [1234.0, 2.5]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1.234", "2"], [1.234, 2.0]),
        (["1 234", "2"], [1234, 2]),
        (["33,333%", "12.500%"], [0.33333, 0.125]),
        (["true", "0.5"], [1.0, 0.5]),
        (["2024-03-01"], [date(2024, 3, 1)]),
        (
            ["2024-03-01", "2024-03-01 09:30", "2024-03-01T09:30:01.5"],
            [datetime(2024, 3, 1, *time) for time in [(), (9, 30), (9, 30, 1, 500000)]],
        ),
        (
            ["2024-03-01T09:00:00+02:00", "2024-03-01 08:00Z", "2024-03-01 09:00:00 UTC"],
            [datetime(2024, 3, 1, hour, tzinfo=UTC) for hour in (7, 8, 9)],
        ),
        (
            ["2024-03-01T09:00 +0200", "2024-03-01T08:00:00.0000000001 Z", "2024-03-01T09:00 UTC"],
            [datetime(2024, 3, 1, hour, tzinfo=UTC) for hour in (7, 8, 9)],
        ),
        (["fine", "1,234", "so so", "true", "no"], ["fine", "1,234", "so so", "true", "no"]),
        (["01/02/2024"], ["01/02/2024"]),
    ],
)
def test_columns_are_typed_by_all_their_cells(column, cells, values):
    found = column(cells).to_list()
    assert found == values
    assert type(found[-1]) is type(values[-1])


def test_semicolons_announce_decimal_commas(column):
    assert column(["1,234"], separator=";").to_list() == [1.234]
    assert column(["9,99", "5"], separator=";", key=True).to_list() == [9.99, 5]


def test_only_the_bad_cell_fails_a_cast(column):
    text = column(["0,5", "20%", "TRUE", "#N/A", "1"], separator=";")
    assert text[3] == "#N/A"
    assert text.cast(pl.Float64, strict=False).to_list() == [0.5, 0.2, 1, None, 1]


def test_a_row_with_any_cell_is_kept(read):
    assert read("state,action,reward,note\n1,a,2,\n,,,\n,,,lost\n").rows() == [
        (1, "a", 2),
        (None, None, None),
    ]


def test_a_header_alone_is_an_empty_table(read):
    assert read("state,action,reward").shape == (0, 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ((CLEAN + "3,a,1\n" * 50_000 + "3,café,1\n").encode("latin-1"), "not UTF-8"),
        ("state,reward,reward\n1,2,3\n", "two columns called 'reward'"),
        (
            "state,reward,x\n1,2,3\n1,0,5,3\n",
            "more cells than its header in 1 row, first on line 3",
        ),
        ("state,reward,x\n1,0.25,3\n1,0.2", "ends in the middle of a row"),
        ('state,action\n1,"le', "quote"),
        ('state,reward\n1,"1,234"\n', "'1,234' is ambiguous"),
        ("state;reward\n1;1.234\n", "'1.234' is ambiguous"),
        ("state,reward\n1,2024-01-01T10:00\n1,2024-01-01T10:00Z\n", "UTC offset"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_refusals_name_the_cause(read, content, cause):
    with pytest.raises(FileError, match=cause):
        read(content)


def test_json_lines_with_late_and_mixed_values(read):
    rows = [{"state": 1, "reward": True, "extra": [1]}] * 2000
    rows += [{"reward": 0.1 + 0.2, "state": "007", "action": 12345678901234567890, "extra": "x"}]
    table = read("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)), "log.jsonl")
    assert table.row(0) == ("1", 1.0, None)
    assert table.row(-1) == ("007", 0.1 + 0.2, "12345678901234567890")
    assert table.height == 2001


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"state": 1, "rew', "line 101 is not a whole JSON object"),
        ('{"state": 1, "reward": NaN}', "line 101: NaN"),
        ('[{"state": 1}]', "one JSON document"),
        ('{"state": 1}{"state": 2}', "line 101"),
    ],
)
def test_bad_json_lines_are_named(read, line, cause):
    with pytest.raises(FileError, match=cause):
        read('{"state": "a"}\n' * 100 + line, "log.jsonl")


def test_digits_that_no_integer_spells_stay_text_in_any_column(column):
    assert column(["1", "007", "9" * 20]).to_list() == ["1", "007", "9" * 20]
    assert column(["-12", "0", "10"], key=True).to_list() == [-12, 0, 10]
    assert column(["-12", "-012"], key=True).to_list() == ["-12", "-012"]


@pytest.mark.parametrize("columns", [["state"], ["state", "reward"]])
def test_nested_json_values_stay_json(read, columns):
    text = '{"state": null, "reward": 1}\n' * 1000 + '{"state": {"x": [1, "a"]}, "reward": 2}'
    assert json.loads(read(text, "log.jsonl", columns)["state"][-1]) == {"x": [1, "a"]}
