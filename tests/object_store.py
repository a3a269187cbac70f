"""Fixtures for an S3-compatible server that runs on the loopback address."""

import uuid

import pytest

KEY, SECRET = "test-key-id", "test-secret-value"


@pytest.fixture(scope="module")
def endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def on_s3(endpoint, monkeypatch):
    """A function that stores files by their names, and returns the root."""
    import boto3

    for name in ("AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    bucket, s3 = uuid.uuid4().hex, boto3.client("s3", "us-east-1", endpoint_url=endpoint)
    s3.create_bucket(Bucket=bucket)

    def store(files):
        for name, data in files.items():
            s3.put_object(Bucket=bucket, Key=name, Body=data)
        return f"s3://{bucket}"

    return store
