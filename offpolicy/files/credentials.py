"""The one way in which keys, regions and endpoints are found, and kept out of messages.

obstore, Polars and deltalake are all built on the Rust library `object_store`, which reads the
same environment variables in each. What they would do differently is settled here.
"""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from offpolicy.errors import FileError
from offpolicy.urls import without_logins

SILENT_SECONDS = 60
"""A server that sends nothing for so long has stalled."""
S3_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")

Given: TypeAlias = Mapping[str, str] | None
"""The `storage_options` that a table's object was made with."""

_S3_SETTINGS = {
    **{name[4:]: name[4:] for name in S3_KEYS},
    **{name: name for name in ("virtual_hosted_style_request", "skip_signature", "request_payer")},
    **dict.fromkeys(("region", "default_region"), "region"),
    **dict.fromkeys(("endpoint", "endpoint_url"), "endpoint_url"),
    "token": "session_token",
}
_OTHER_SETTING = re.compile(
    r"(azure_(storage_)?|google_)?(account_(name|key)|access_key|(client|tenant)_(id|secret)|"
    r"sas_(key|token)|(bearer_)?token|endpoint|use_(emulator|azure_cli|fabric_endpoint)|"
    r"service_account(_key|_path)?|application_credentials|skip_signature)"
).fullmatch
_SECRET_NAME = re.compile(r"(AWS|AZURE|GOOGLE)_.*(KEY|SECRET|TOKEN|SAS)")
_WITHOUT_METADATA = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)


def storage_options(url: str, given: Given = None) -> dict[str, str]:
    """The settings with which any client reaches this URL. They hold keys, which may expire.

    Those that are `given` come before the environment's.
    """
    scheme, is_url, rest = url.partition("://")
    if not is_url:
        return {}
    # An address is plain HTTP only if the user has named it so.
    client = {"allow_http": "true", "timeout": "1h"}
    client |= dict.fromkeys(("connect_timeout", "read_timeout"), f"{SILENT_SECONDS * 1000:.0f}ms")
    own = {name.lower(): value for name, value in (given or {}).items()}
    if not scheme.startswith("s3"):
        return client | {name: value for name, value in own.items() if _OTHER_SETTING(name)}
    spelled = {_S3_SETTINGS.get(name.removeprefix("aws_")): value for name, value in own.items()}
    own = {f"aws_{name}": value for name, value in spelled.items() if name}
    keys = {} if own.keys() & {S3_KEYS[0], "aws_skip_signature"} else s3_keys()
    return client | keys | own | _s3_address(rest.partition("/")[0], own)


def s3_keys() -> dict[str, str]:
    """From the environment, or else as boto3 finds them. With none, a client asks for its role."""
    if _variable("AWS_SKIP_SIGNATURE").lower() == "true":
        return {}
    keys = [_variable(name.upper()) for name in S3_KEYS]
    if not keys[0] and (profile := _profile()):
        keys = _asked_of_boto3(lambda: _frozen(profile.get_credentials()))
    if not keys[0]:
        _require_a_role()
    return {name: key for name, key in zip(S3_KEYS, keys, strict=True) if key and keys[0]}


def without_secrets(text: str) -> str:
    """A server's or a library's message, without the credentials that it may quote."""
    for name, value in os.environ.items():
        if _SECRET_NAME.match(name) and len(value) > 3:
            text = text.replace(value, "…")
    text = without_logins(text)
    return re.sub(r"<\?xml.*|<Error>.*|\b(AKIA|ASIA)[A-Z0-9]{16}\b", "…", text)


def _variable(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _frozen(credentials: Any) -> list[str]:
    return list(credentials.get_frozen_credentials()[:3]) if credentials else ["", "", ""]


def _require_a_role() -> None:
    may_ask_the_machine = _variable("AWS_EC2_METADATA_DISABLED").lower() != "true"
    if not (may_ask_the_machine or _variable(*_WITHOUT_METADATA)):
        raise FileError(
            "No credentials for S3 were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE; for a public bucket, AWS_SKIP_SIGNATURE=true."
        )
    # Polars would take the first keys in that file, whichever profile they belong to.
    has_profile = _variable("AWS_PROFILE") or Path("~/.aws/credentials").expanduser().exists()
    if has_profile and not _profile():
        raise FileError("An AWS profile is read by boto3. Install it: pip install boto3")


def _s3_address(bucket: str, own: Mapping[str, str]) -> dict[str, str]:
    endpoint = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    endpoint = own.get("aws_endpoint_url", endpoint)
    region = own.get("aws_region", _variable("AWS_REGION", "AWS_DEFAULT_REGION"))
    has_keys = S3_KEYS[0] in own or _variable("AWS_ACCESS_KEY_ID")
    if not (region and has_keys) and (profile := _profile()):
        settings = _asked_of_boto3(profile.get_scoped_config)
        endpoint = endpoint or settings.get("endpoint_url")
        region = region or settings.get("region")
    if endpoint:
        return {"aws_endpoint_url": endpoint, "aws_region": region or "us-east-1"}
    return {"aws_region": region or _region_of(bucket)}


@lru_cache
def _region_of(bucket: str) -> str:
    from pyarrow.fs import resolve_s3_region

    return str(resolve_s3_region(bucket))


def _profile() -> Any:
    """The session of boto3's core, if it is installed. It renews its keys before they expire."""
    return _session(tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))


@lru_cache(maxsize=1)
def _session(_environment: object) -> Any:
    if find_spec("botocore") is None:
        return None
    from botocore.session import Session  # type: ignore[import-untyped]

    return Session()


def _asked_of_boto3(question: Any) -> Any:
    from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

    try:
        return question()
    except (BotoCoreError, ClientError) as error:
        cause = without_secrets(str(error)).rstrip(".")
        raise FileError(
            f"The AWS profile cannot be used ({cause}). Check AWS_PROFILE, or log in again."
        ) from None
