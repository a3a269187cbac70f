"""Outputs in a bucket, one way to find credentials, and servers that fail."""

from io import BytesIO
from pathlib import Path

import polars as pl
import pytest

import offpolicy as op
from offpolicy.files import credentials
from offpolicy.files.storage import open_file, scan_options, storage_options
from offpolicy.tabular.models.model import as_model
from tests import object_store
from tests.mail import MAIL
from tests.object_store import FAIL, KEY, REFUSE, SECRET, STALL, objects
from tests.samples import assert_same_result, example

endpoint, on_s3 = object_store.endpoint, object_store.on_s3
relay, impatient = object_store.relay, object_store.impatient

COMMANDS = {
    "annotate": "annotate log.parquet --policy policy.csv --out {}/a.parquet",
    "split": "split log.parquet --train {}/train.csv --test {}/test.csv",
    "convert": "convert log.vw --from vw --out {}/log.parquet",
    "learn": "learn log.parquet --out {}/policy.parquet",
    "values": "values log.parquet --out {}/values.jsonl",
    "solve": "solve gridworld --out {}/best.csv",
    "simulate": "simulate gridworld --episodes 3 --max-steps 5 --seed 1 --out {}/log.arrow",
}
READERS = {
    ".parquet": pl.read_parquet,
    ".csv": pl.read_csv,
    ".jsonl": pl.read_ndjson,
    ".arrow": pl.read_ipc,
}


@pytest.fixture
def root(on_s3, tmp_path, monkeypatch):
    """A bucket with a log and a policy, which the working folder has too."""
    monkeypatch.chdir(tmp_path)
    log, policy, _ = example(0, 60)
    log.write_parquet("log.parquet")
    policy.write_csv("policy.csv")
    Path("log.vw").write_text("1:2:0.5 | a\n2:0:0.5 | b\n")
    return on_s3({f"in/{name}": Path(name).read_bytes() for name in ("log.parquet", "policy.csv")})


def assert_reads(root):
    found = op.evaluate(f"{root}/in/*.parquet", {"new": f"{root}/in/policy.csv"})
    assert_same_result(op.evaluate("log.parquet", {"new": "policy.csv"}), found)
    found.report(f"{root}/report.html")


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_an_output_in_a_bucket_equals_one_on_disk(root, endpoint, cli, command):
    Path("out").mkdir()
    for place in ("out", f"{root}/out"):
        done = cli(*command.replace("{}", place).split())
        assert done.code == 0, done.err
    stored = objects(endpoint, f"{root}/out")
    assert stored.keys() == {path.name for path in Path("out").iterdir()}
    for name, data in stored.items():
        read = READERS[Path(name).suffix]
        assert read(BytesIO(data)).equals(read(f"out/{name}"))
    assert not Path("s3:").exists()


def test_a_report_and_a_model(root, endpoint, cli):
    done = cli("evaluate", "log.parquet", "--policy", "policy.csv", "--report", f"{root}/r.html")
    assert done.code == 0, done.err
    assert objects(endpoint, root)["r.html"].rstrip().endswith(b"</html>")
    as_model("gridworld").save(f"{root}/model.parquet")
    assert op.solve(f"{root}/model.parquet").values.equals(op.solve("gridworld").values)


def test_a_saved_policy(root, relay):
    train, logs = op.split(op.scan_logs(MAIL, bandit=True, propensity=0.5, features="uplift"))
    op.learn(train).policy.save(url := f"{root}/policy.json")
    assert op.evaluate(logs, url).comparisons["decision"].to_list() == ["better"]
    relay.requests.clear()
    relay.fault = lambda method, _: FAIL if method == "GET" and len(relay.requests) < 4 else None
    with pytest.raises(ConnectionError, match="failed or stalled"):
        op.evaluate(logs, url)


def test_an_output_of_several_parts(root, endpoint):
    from offpolicy.files.writing import write_table

    table = pl.select(n=pl.int_range(2_500_000))
    write_table(table, f"{root}/big/n.arrow")
    assert pl.read_ipc(objects(endpoint, f"{root}/big")["n.arrow"]).equals(table)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ("{}/in/log.parquet", "replace or join"),
        ("{}/in/day=2/log.parquet", "replace or join"),
        ("{}-none/a.parquet", "NoSuchBucket"),
        ("{}/a//b.parquet", "names no file"),
        ("s3://a.parquet", "names no file"),
        (f"s3://id:{SECRET}@bucket/a.parquet", "holds credentials"),
        ("s3:/bucket/a.parquet", "with its //"),
    ],
)
def test_outputs_that_are_refused(root, endpoint, cli, out, words):
    before = objects(endpoint, root)
    done = cli("annotate", f"{root}/in/**/log.parquet", "--out", out.replace("{}", root))
    assert (done.code, words in done.err, SECRET in done.err) == (2, True, False), done.err
    assert objects(endpoint, root) == before


def test_the_halves_of_a_split_are_never_from_two_splits(root, endpoint, relay, cli):
    def split(seed, test=f"{root}/o/test.csv"):
        paths = "--train", f"{root}/o/train.csv", "--test", test
        return cli("split", "log.parquet", *paths, "--seed", seed).code

    assert (split(1), split(2, "test.csv")) == (0, 2)
    old = objects(endpoint, f"{root}/o")
    relay.fault = lambda method, _: FAIL if method != "HEAD" else None
    assert (split(2), objects(endpoint, f"{root}/o")) == (1, old)
    relay.fault = lambda method, path: FAIL if method == "PUT" and "test" in path else None
    assert (split(2), list(objects(endpoint, f"{root}/o"))) == (1, ["train.csv"])


@pytest.mark.parametrize(("fault", "code"), [(FAIL, 1), (STALL, 1), (REFUSE, 2)])
@pytest.mark.parametrize("asked", ["list-type", "policy.csv"], ids=["listing", "polars"])
def test_an_outage_is_a_fault_and_a_refusal_is_bad_input(
    root, relay, impatient, cli, fault, code, asked
):
    relay.fault = lambda method, path: fault if method == "GET" and asked in path else None
    done = cli("evaluate", f"{root}/in/*.parquet", "--policy", f"{root}/in/policy.csv")
    assert (done.code, root in done.err) == (code, True), done.err


def test_a_request_that_fails_once_is_made_again(root, relay):
    relay.fault = lambda *request: FAIL if relay.requests.count(request) == 1 else None
    assert_reads(root)


@pytest.fixture
def profiles(root, relay, tmp_path, monkeypatch):
    """Two profiles, of which the second is meant, in place of the keys and the region."""
    (folder := tmp_path / ".aws").mkdir()
    (folder / "credentials").write_text(
        "[default]\naws_access_key_id=other\naws_secret_access_key=s\naws_session_token=t\n"
        "[night]\naws_access_key_id=night-key\naws_secret_access_key=s\n"
    )
    (folder / "config").write_text("[default]\nregion=us-west-1\n[profile night]\nregion=eu-west-3")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_PROFILE", "night")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)


def test_listing_reading_and_writing_sign_alike(root, relay, profiles, monkeypatch):
    assert_reads(root)
    assert relay.signers == {("night-key", "eu-west-3")}
    relay.signers.clear()
    for name, value in (("ACCESS_KEY_ID", KEY), ("SECRET_ACCESS_KEY", SECRET)):
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "ap-south-1")
    assert_reads(root)
    assert relay.signers == {(KEY, "ap-south-1")}


def test_credentials_that_are_missing_are_named(root, relay, profiles, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    with pytest.raises(op.FileError, match=r"profile \(nobody\) could not be found"):
        storage_options(root)
    monkeypatch.delenv("AWS_PROFILE")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "none")
    with pytest.raises(op.FileError, match="No credentials"):
        storage_options(root)
    monkeypatch.setattr(credentials, "_profile", lambda: None)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    with pytest.raises(op.FileError, match="pip install boto3"):
        storage_options(root)
    assert relay.requests == []


def test_googles_urls(root, relay, endpoint):
    assert_reads(root.replace("s3", "gs", 1))
    assert "report.html" in objects(endpoint, root)
    assert relay.signers == set()


def test_the_settings_of_a_tables_object_come_first(root, relay, endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    given = {"AWS_ACCESS_KEY_ID": "own", "secret_access_key": "s", "region": "eu-north-1"}
    given |= {"endpoint": relay.url, "AWS_S3_ALLOW_UNSAFE_RENAME": "true"}
    url, expected = f"{root}/in/log.parquet", pl.read_parquet("log.parquet")
    assert pl.scan_parquet(url, **scan_options(url, given)).collect().equals(expected)
    assert open_file(url, given).read() == Path("log.parquet").read_bytes()
    assert relay.signers == {("own", "eu-north-1")}
