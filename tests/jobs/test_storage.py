"""Logs and policies on an S3-compatible server that runs on the loopback address."""

import pytest

import offpolicy as op
from offpolicy.files import storage
from tests import object_store
from tests.object_store import KEY, SECRET
from tests.samples import assert_same_result

endpoint, on_s3 = object_store.endpoint, object_store.on_s3


@pytest.fixture
def bucket(site, on_s3):
    """The URL of a bucket that holds the site's files, and a function that uploads another."""

    def put(key, data):
        on_s3({key: data})

    for path in site.logs.iterdir():
        put(f"logs/day={path.stem}/part 0.parquet", path.read_bytes())
    put("logs/_SUCCESS", b"")
    put("policy.csv", site.policy.write_csv())
    put("text/log.jsonl", site.log.write_ndjson())
    return on_s3({}), put


@pytest.mark.parametrize(
    "source", ["logs", "logs/", "**/*.parquet", "logs/day=*", "text/log.jsonl"]
)
def test_folders_globs_and_files(site, bucket, source):
    found = op.evaluate(f"{bucket[0]}/{source}", {"new": f"{bucket[0]}/policy.csv"})
    assert_same_result(site.fresh(), found)


def test_a_job_notices_changes_and_publishes_no_secret(site, bucket):
    url, put = bucket
    options = {"logs": f"{url}/logs", "policies": {"new": f"{url}/policy.csv"}}
    runs = [site.run(**options, report=report) for report in (False, True)]
    assert runs[1].reused == runs[1].batches
    assert_same_result(site.fresh(), runs[1])
    for path in filter(lambda path: path.is_file(), site.out.rglob("*")):
        assert SECRET.encode() not in path.read_bytes()
        assert KEY.encode() not in path.read_bytes()
    for reward in (1, 2):
        put("log.csv", f"episode,reward\n0,{reward}\n")
        assert site.run(logs=f"{url}/log.csv", policies={}).estimates["value"][0] == reward


def test_what_is_missing_or_damaged_is_named(site, bucket, cli):
    url, put = bucket
    put("logs/day=2025-02-01/0.parquet", b"PAR1 half")
    for arguments in (
        [f"{url}/logs"],
        [f"{url}/nothing"],
        [f"{url}-none/logs"],
        [site.logs, "--policy", f"{url}/nothing.csv"],
    ):
        done = cli("evaluate", *arguments)
        assert (done.code, str(arguments[-1]) in done.err, SECRET in done.err) == (2, True, False)


@pytest.mark.parametrize("url", [f"s3://id:{SECRET}/x@b/a.csv", f"s3://b/a.csv?signature={SECRET}"])
def test_credentials_in_a_url_are_refused_unseen(site, bucket, cli, url):
    for arguments in (
        ["evaluate", url],
        ["evaluate", site.logs, "--policy", url],
        ["run", site.job(logs=url, policies={"new": url})],
    ):
        done = cli(*arguments)
        assert (done.code, "holds credentials" in done.err, SECRET in done.err) == (2, True, False)


def test_a_servers_message_loses_the_keys(bucket):
    assert storage.without_secrets(f"no such key {KEY}") == "no such key …"
