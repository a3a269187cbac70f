"""Object stores on the loopback address: an S3-compatible server, and a relay that misbehaves."""

import hmac
import json
import os
import re
import threading
import time
import uuid
from base64 import b64decode, b64encode
from contextlib import closing, contextmanager
from email.utils import formatdate
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from offpolicy.files import buckets, credentials

KEY, SECRET = "test-key-id", "test-secret-value"
AZURE_KEY = b64encode(SECRET.encode()).decode()
STALL, FAIL, REFUSE, LOSE_ANSWER = "stall", "fail", "refuse", "lose the answer"


@contextmanager
def s3_server():
    import logging

    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    finally:
        server.stop()


def variables(endpoint):
    """With these, no client looks for anything beyond that server."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": endpoint,
        "AWS_METADATA_ENDPOINT": endpoint,
        **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], endpoint),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1"),
    }


def new_bucket(endpoint):
    bucket = uuid.uuid4().hex
    s3_client(endpoint).create_bucket(Bucket=bucket)
    return bucket


def new_container(address, account, name):
    """Azure's request for it, signed with the shared key."""
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *(f"{key}:{value}" for key, value in headers.items())]
    text = "\n".join([*lines, f"/{account}/{account}/{name}", "restype:container"])
    signature = b64encode(hmac.digest(b64decode(AZURE_KEY), text.encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey {account}:{signature}"
    with closing(HTTPConnection(address.removeprefix("http://"))) as connection:
        connection.request("PUT", f"/{account}/{name}?restype=container", headers=headers)
        assert connection.getresponse().status == 201


@cache
def s3_client(endpoint):
    import boto3

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    return boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)


@pytest.fixture(scope="module")
def endpoint():
    with s3_server() as address:
        yield address


@pytest.fixture
def on_s3(endpoint, monkeypatch):
    """A function that stores files by their names, and returns the root."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name, value in variables(endpoint).items():
        monkeypatch.setenv(name, value)
    bucket = new_bucket(endpoint)

    def store(files):
        for name, data in files.items():
            s3_client(endpoint).put_object(Bucket=bucket, Key=name, Body=data)
        return f"s3://{bucket}"

    return store


def objects(endpoint, url):
    """What a folder of a bucket holds, by name, as another client sees it."""
    s3, (bucket, _, folder) = s3_client(endpoint), url.partition("://")[2].partition("/")
    prefix = f"{folder}/" if folder else ""
    keys = [o["Key"] for o in s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])]
    return {k[len(prefix) :]: s3.get_object(Bucket=bucket, Key=k)["Body"].read() for k in keys}


class Relay(ThreadingHTTPServer):
    """Passes requests on, one at a time, unless `fault(method, path)` says otherwise.

    It also answers as Google's XML API does, whose conditions name a generation and not a tag.
    """

    request_queue_size = 128

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.target = endpoint.removeprefix("http://")
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault, self.ignored_headers, self.latency = lambda *_: None, (), 0
        self.requests, self.signers = [], set()
        self.turn, self.closed = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed, and give up."""

    def google_key(self):
        account = {"gcs_base_url": self.url, "disable_oauth": True}
        return json.dumps(
            account | dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
        )


class _Relaying(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        server, size = self.server, int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            return
        server.requests.append((self.command, unquote(self.path)))
        server.signers.update(re.findall("Credential=([^/]*)/.*?/(.*?)/", str(self.headers)))
        time.sleep(server.latency)
        fault = server.fault(self.command, unquote(self.path))
        if fault == STALL:
            server.closed.wait()
            return
        status, headers, data = 403 if fault == REFUSE else 503, {"Content-Length": "0"}, b""
        if fault in (None, LOSE_ANSWER):
            answer = self.passed_on(body)
            status, headers, data = (status, headers, data) if fault else answer
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def passed_on(self, body):
        asked = {name.lower(): value for name, value in self.headers.items()}
        if generation := asked.pop("x-goog-if-generation-match", None):
            tag = f'"{int(generation):032x}"'
            asked |= {"if-match": tag} if int(generation) else {"if-none-match": "*"}
        asked["authorization"] = f"AWS4-HMAC-SHA256 Credential={KEY}/0/us-east-1/s3/aws4_request"
        for name in self.server.ignored_headers:
            asked.pop(name, None)
        with self.server.turn, closing(HTTPConnection(self.server.target)) as connection:
            connection.request(self.command, self.path, body, asked)
            answer = connection.getresponse()
            data = answer.read()
        headers = {
            n: v for n, v in answer.getheaders() if n not in ("Connection", "Transfer-Encoding")
        }
        headers.setdefault("Content-Length", str(len(data)))
        if tag := re.match('"([0-9a-f]+)', answer.getheader("ETag", "")):
            headers["x-goog-generation"] = str(int(tag[1], 16))
        return answer.status, headers, data

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def relay(endpoint, on_s3, monkeypatch):
    """Puts a `Relay` between offpolicy and the server. A request that fails is tried twice."""
    with closing(Relay(endpoint)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", server.google_key())
        monkeypatch.setattr(buckets, "RETRIES", 1)
        yield server


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(credentials, "SILENT_SECONDS", 0.7)
