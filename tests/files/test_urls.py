import pytest

import offpolicy as op
from offpolicy.files.storage import require_plain_url, without_secrets
from offpolicy.urls import shown_path

WITH_SECRETS = {
    "https://user:SECRET@127.0.0.1:9/x.csv": "https://…@127.0.0.1:9/x.csv",
    "https://SECRET@127.0.0.1:9/x.csv": "https://…@127.0.0.1:9/x.csv",
    "https://SECRET/SECRET@127.0.0.1:9/x.csv": "https://…@127.0.0.1:9/x.csv",
    "https://user:SECRET@SECRET?SECRET@127.0.0.1:9/x.csv": "https://…@?…",
    "https://127.0.0.1:9/x.csv?SECRET": "https://127.0.0.1:9/x.csv?…",
    "https://127.0.0.1:9/x.csv#token=SECRET": "https://127.0.0.1:9/x.csv?…",
    "https://127.0.0.1:9/x.csv?user=a@b&key=SECRET": "https://…@?…",
    "s3://SECRET@bucket/x.csv": "s3://…@bucket/x.csv",
    "s3://id:SECRET/SECRET@bucket/x.csv": "s3://…@bucket/x.csv",
    "s3://bucket/x.csv?signature=SECRET/SECRET": "s3://bucket/x.csv?…",
    "abfs://account:SECRET@host/x.csv": "abfs://…@host/x.csv",
}


@pytest.mark.parametrize(("url", "shown"), WITH_SECRETS.items())
def test_credentials_are_hidden_and_refused(url, shown):
    assert shown_path(url) == shown
    assert without_secrets(f"no file '{url}' there") == f"no file '{shown}' there"
    for read in (op.scan_logs, op.Policy):
        with pytest.raises(op.FileError) as refusal:
            read(url)
        assert str(refusal.value).startswith(shown)


def test_a_url_that_was_taken_for_a_path():
    assert shown_path("https:/user:SECRET@host/x") == "https:/…@host/x"


@pytest.mark.parametrize(
    "url", ["s3://bucket/user=a@b.org/0.csv", "abfss://logs@account.dfs.core.windows.net/a"]
)
def test_an_at_sign_that_is_no_login(url):
    require_plain_url(url)
    assert shown_path(url) == url
