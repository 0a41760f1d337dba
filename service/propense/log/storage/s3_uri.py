"""From `s3://BUCKET/PREFIX?OPTIONS` and the AWS variables to a connection."""

import os
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

import pyarrow as pa
from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

from propense.domain.errors import LogError
from propense.log.storage.s3 import S3Location

_OPTIONS = ("endpoint_override", "scheme", "region", "tls_ca_file_path")
_BUCKET = re.compile(r"[A-Za-z0-9._-]+")
_CONNECT_TIMEOUT_S = 2
_SILENCE_TIMEOUT_S = 5
_ATTEMPTS = 2
_USE_VARIABLES = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead"


def parse_s3_uri(uri: str) -> S3Location:
    """Arrow's own parser sets no timeouts, and repeats the URI in its errors."""
    address, _, query = uri.partition("://")[2].partition("?")
    bucket, _, prefix = address.partition("/")
    if ":" in bucket or "@" in bucket:
        raise LogError(f"an s3:// URI takes no credentials and no port; {_USE_VARIABLES}")
    if not _BUCKET.fullmatch(bucket):
        raise LogError("an s3:// URI must start with a bucket's name, as in s3://BUCKET/PREFIX")
    options: dict[str, Any] = dict(parse_qsl(query, keep_blank_values=True))
    if unknown := sorted(options.keys() - _OPTIONS):
        raise LogError(f"an s3:// URI has no option {unknown[0]!r}; it takes {', '.join(_OPTIONS)}")
    if options.get("scheme", "https") not in ("http", "https"):
        raise LogError("the option scheme of an s3:// URI must be http or https")

    endpoint = options.pop("endpoint_override", None) or _variable(
        "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"
    )
    if endpoint:
        if "@" in endpoint:
            raise LogError(f"the S3 endpoint takes no credentials; {_USE_VARIABLES}")
        scheme, _, host = endpoint.rstrip("/").rpartition("://")
        options |= {"endpoint_override": host, "scheme": scheme or options.get("scheme", "https")}
        endpoint = f"{options['scheme']}://{host}"
    options["region"] = options.get("region") or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    # A small object then takes one PUT, not a multipart upload.
    options["allow_delayed_open"] = True
    try:
        filesystem = S3FileSystem(
            **options,
            connect_timeout=_CONNECT_TIMEOUT_S,
            request_timeout=_SILENCE_TIMEOUT_S,
            retry_strategy=AwsStandardS3RetryStrategy(max_attempts=_ATTEMPTS),
        )
    except (OSError, pa.ArrowException) as error:
        raise LogError(f"cannot connect to s3://{bucket}: {error}") from None
    path = "/".join([bucket, *filter(None, unquote(prefix).split("/"))])
    return S3Location(filesystem, endpoint or "Amazon S3", path)


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
