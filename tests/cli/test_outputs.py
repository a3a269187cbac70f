"""Outputs spare their inputs, are replaced together, and keep their mode."""

import os
import stat
from pathlib import Path

import polars as pl
import pytest

import offpolicy as op
from offpolicy.files.writing import require_writable, write_table, write_together
from tests.samples import example

LOG, POLICY, _ = example(episodes=200)
ONE, TWO = pl.DataFrame({"x": [1]}), pl.DataFrame({"x": [2]})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("logs/day", "logs/_out", "policy", "elsewhere", "free"):
        Path(name).mkdir(parents=True)
    LOG.write_parquet("logs/a.parquet")
    POLICY.write_parquet("policy/0.parquet")
    POLICY.write_csv("b.csv")
    Path("logs/linked").symlink_to(tmp_path / "elsewhere")
    Path("alias").symlink_to("logs")
    Path("link.csv").symlink_to("b.csv")
    Path("link.html").symlink_to("b.csv")
    Path("inward.parquet").symlink_to("logs/new.parquet")
    os.link("b.csv", "hard.csv")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("split logs --behavior b.csv --train b.csv --test t.csv", "also an input"),
        ("split logs --train t.csv --test alias/a.parquet", "also an input"),
        ("annotate logs --policy policy --out policy/0.parquet", "also an input"),
        ("annotate logs --policy b.csv --out link.csv", "also an input"),
        ("annotate logs --policy link.csv --out hard.csv", "also an input"),
        ("values logs --policy policy --out policy/0.parquet", "also an input"),
        ("learn logs --behavior policy --out policy/0.parquet", "also an input"),
        ("evaluate logs --policy b.csv --report link.html", "also an input"),
        ("split logs --train t.csv --test logs/t.csv", "among the inputs"),
        ("annotate logs/*.parquet --out logs/b.parquet", "among the inputs"),
        ("values logs --policy policy --out policy/1.parquet", "among the inputs in policy"),
        ("values logs --out logs/v.csv", "among the inputs"),
        ("learn logs/*.parquet --out logs/p.parquet", "among the inputs"),
        ("convert logs --from vw --out logs/c.parquet", "among the inputs"),
        ("evaluate logs --report logs/r.html", "among the inputs"),
    ],
)
def test_commands_spare_their_inputs(cli, line, cause):
    before, outcome = contents(), cli(*line.split())
    assert (outcome.code, contents()) == (2, before)
    assert cause in outcome.err


@pytest.mark.parametrize(
    "source", ["logs", "alias", "logs/*", "l*s/*.parquet", "logs/**", "**/*t", "*/a.parquet"]
)
@pytest.mark.parametrize(
    "out",
    [
        *("logs/n.parquet", "logs/n.csv", "logs/day/n.parquet", "logs/_out/n.parquet"),
        *("alias/n.parquet", "elsewhere/n.parquet", "free/n.parquet", "inward.parquet"),
        *("n.parquet", "logs/../n.parquet", "free/a.parquet"),
    ],
)
def test_an_output_is_refused_exactly_if_it_would_be_read(source, out):
    try:
        require_writable(out, [source])
        refused = False
    except op.FileError:
        refused = True
    LOG.write_parquet(out) if out.endswith("parquet") else LOG.write_csv(out)
    if out != "inward.parquet":
        Path("inward.parquet").unlink()
    assert refused == any(Path(out).samefile(file) for file in op.scan_logs(source).files)


@pytest.mark.parametrize("out", ["logs/a.parquet", "logs/new.parquet"])
def test_calls_spare_the_log_behind_their_arguments(out):
    logs, before = op.scan_logs("logs"), contents()
    model = op.Model.from_logs(logs, gamma=0.9)
    for call in (model.save, lambda o: op.solve(model, out=o), lambda o: op.values(logs, out=o)):
        with pytest.raises(op.FileError, match="input"):
            call(out)
    assert contents() == before


@pytest.mark.parametrize("call", [op.run, op.solve, op.evaluate, op.Policy])
@pytest.mark.parametrize("url", ["https://u:SEKRET@127.0.0.1:9/x", Path("https://SEKRET@h/x.csv")])
def test_no_exception_repeats_a_credential(call, url):
    with pytest.raises(op.InputError) as refusal:
        call(url)
    assert "SEKRET" not in str(refusal.value)


def test_a_folder_may_share_the_name_of_a_model():
    Path("gridworld").mkdir()
    solution = op.solve("gridworld", out="gridworld/policy.parquet")
    assert pl.read_parquet("gridworld/policy.parquet").equals(solution.policy)


def test_only_ordinary_files_are_replaced():
    os.mkfifo("pipe.csv")
    with pytest.raises(op.FileError, match="no ordinary file"):
        write_table(ONE, "pipe.csv")
    assert Path("pipe.csv").is_fifo()


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.arrow", "o.jsonl"])
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode(name, mode):
    Path(name).touch()
    Path(name).chmod(mode)
    write_table(ONE, name)
    assert stat.S_IMODE(Path(name).stat().st_mode) == mode
    assert Path(name).stat().st_size > 0


def test_a_private_file_is_private_while_it_is_written():
    def batches():
        yield ONE
        (partial,) = Path().glob(".*.partial")
        yield pl.DataFrame({"x": [stat.S_IMODE(partial.stat().st_mode)]})

    Path("o.csv").touch(0o600)
    write_together({"o.csv": batches()})
    assert pl.read_csv("o.csv")["x"].to_list() == [1, 0o600]


def test_a_failure_in_the_second_file_spares_the_first():
    def failing():
        yield TWO
        raise op.LogError("broken")

    write_together({"a.csv": [ONE], "z.csv": [ONE]})
    before = contents()
    with pytest.raises(op.LogError, match="broken"):
        write_together({"a.csv": [TWO], "z.csv": failing()})
    assert contents() == before


@pytest.mark.parametrize("existing", [[], ["a.csv"], ["a.csv", "z.csv"]])
def test_a_failure_of_the_last_move_is_undone(monkeypatch, existing):
    def replace(path, target):
        if target.name == "z.csv":
            raise PermissionError("open in a spreadsheet")
        return path.rename(target)

    for name in existing:
        ONE.write_csv(name)
    before = contents()
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(PermissionError):
        write_together({"a.csv": [TWO], "z.csv": [TWO]})
    assert contents() == before


def test_row_groups_are_bounded_in_bytes():
    from pyarrow.parquet import read_metadata

    wide = pl.select(x=pl.zeros(1024 * 10_000, pl.Float64)).to_series().reshape((-1, 1024))
    assert write_together({"o.parquet": [ONE.select(x=wide.head(0)), wide.to_frame()]}) == [10_000]
    assert read_metadata("o.parquet").row_group(0).num_rows * 8192 <= 32 << 20


@pytest.mark.parametrize(
    "line",
    [
        "annotate logs --out URL",
        "annotate logs --policy new=URL --out o.csv",
        "split logs --train a.csv --test URL",
        "evaluate URL",
        "evaluate logs --report URL",
        "evaluate logs --gamma=URL",
        "solve URL",
        "solve gridworld --start URL",
        "convert URL --from vw --out o.parquet",
        "run URL",
    ],
)
@pytest.mark.parametrize(
    "url",
    [
        "https://u:SEKRET@127.0.0.1:9/x.jsonl",
        "https://u:a b'SEKRET@127.0.0.1:9/x",
        "https://SEKRET@127.0.0.1:9/x.csv",
        "https://127.0.0.1:9/x.csv?signature=SEKRET",
    ],
)
def test_no_message_repeats_a_credential(cli, line, url):
    outcome = cli(*(word.replace("URL", url) for word in line.split()))
    assert outcome.code == 2
    assert "SEKRET" not in outcome.err + outcome.out
