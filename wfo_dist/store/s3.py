"""Clients for S3 and its imitators, set up from the environment as the AWS tools are."""

import os
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from obstore.store import S3Store

from wfo_dist.errors import StoreError

_REMEDIES = {
    "301": "Set AWS_REGION to the bucket's region.",
    "400": "Check AWS_REGION, and that the credentials have not expired.",
    "401": "Check the AWS credentials in the environment or profile.",
    "403": "Check the AWS credentials in the environment or profile, and what they permit.",
    "404": "Check the bucket's name, or create it.",
    "501": "Use a server that supports conditional writes (If-None-Match).",
}


def patience() -> float:
    """How many seconds a failing request is retried for."""
    text = os.environ.get("WFO_RETRY_SECONDS") or "60"
    if not re.fullmatch(r"\d+(\.\d*)?", text):
        raise StoreError(f"WFO_RETRY_SECONDS is {text!r}. Give a number of seconds, such as 60.")
    return float(text)


def client(bucket: str, retry_seconds: float) -> S3Store:
    """A client that is shared within the process for as long as the AWS variables stay the same."""
    variables = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _client(bucket, retry_seconds, variables)


def explain(error: Exception) -> tuple[str, bool]:
    """What went wrong with its remedy, and whether to try again.

    A server's own words are left out: they can quote the access key and the session token.
    """
    text = str(error)
    status = re.search(r"status code: (\d{3})", text)
    code = re.search(r"<Code>(\w+)</Code>", text)
    if "redirect" in text.lower() and not status:
        return f"the server redirects the request. {_REMEDIES['301']}", False
    if not status:
        return "no complete answer from the server. Check AWS_ENDPOINT_URL and the network.", True
    number, name = status[1], f" {code[1]}" if code else ""
    transient = number in ("408", "409", "429", "500", "502", "503", "504") or name == " RequestTimeout"
    remedy = _REMEDIES.get(number, "Check the server, then run the same command again.")
    return f"the server answered {number}{name}. {remedy}", transient


@lru_cache(maxsize=16)
def _client(bucket: str, retry_seconds: float, variables: tuple[tuple[str, str], ...]) -> S3Store:
    environment = dict(variables)
    endpoint = environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL")
    region = environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION")
    has_keys = environment.get("AWS_ACCESS_KEY_ID") and environment.get("AWS_SECRET_ACCESS_KEY")
    options: dict[str, Any] = {}
    if not (has_keys and region and endpoint):
        profile, options["credential_provider"] = _from_profile()
        endpoint, region = endpoint or profile.get("endpoint_url"), region or profile.get("region")
    if endpoint:
        if not re.match(r"https?://[^\s/]+", endpoint):
            raise StoreError("The S3 endpoint is not a URL. Set AWS_ENDPOINT_URL like https://host:port.")
        options["endpoint"] = endpoint.rstrip("/")
    return S3Store(
        bucket,
        region=region or "us-east-1",
        client_options={
            "allow_http": (endpoint or "").startswith("http://"),
            "connect_timeout": "5s",
            "read_timeout": "30s",
            "timeout": "30min",
        },
        retry_config={
            "max_retries": 1000 if retry_seconds else 0,
            "retry_timeout": timedelta(seconds=retry_seconds),
            "backoff": {"max_backoff": timedelta(seconds=3)},
        },
        **options,
    )


def _from_profile() -> tuple[dict[str, Any], Any]:
    """Settings and credentials by botocore's search: variables, profiles, SSO, then the machine's role."""
    import botocore.session
    from botocore.exceptions import BotoCoreError, ClientError

    session = botocore.session.Session()
    try:
        profile, credentials = session.get_scoped_config(), session.get_credentials()
        if credentials is None:
            raise StoreError(
                "No AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_PROFILE, or give the machine a role."
            )
        credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise StoreError(
            f"The AWS credentials cannot be loaded ({type(error).__name__}). "
            "Check AWS_PROFILE, and that `aws sts get-caller-identity` works."
        ) from None

    def provide() -> dict[str, Any]:
        current = credentials.get_frozen_credentials()
        return {
            "access_key_id": current.access_key,
            "secret_access_key": current.secret_key,
            "token": current.token,
            # botocore renews credentials that have under ten minutes left.
            "expires_at": datetime.now(UTC) + timedelta(minutes=9),
        }

    return profile, provide
