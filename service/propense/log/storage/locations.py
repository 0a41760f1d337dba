"""From a path or a URI to its location."""

import re
from pathlib import Path
from typing import TypeAlias

from propense.domain.errors import LogError
from propense.log.storage.local import LocalLocation
from propense.log.storage.s3 import S3Location, parse_s3_uri

Location: TypeAlias = LocalLocation | S3Location


def locate(given: str | Path) -> Location:
    """The location that a path or a URI names, found without touching any storage.

    A refusal never repeats the URI, which may hold a password.
    """
    scheme = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", given) if isinstance(given, str) else None
    if scheme is None:
        return LocalLocation(Path(given).expanduser())
    if scheme[1].lower() != "s3":
        raise LogError(f"{scheme[0]} is not supported; give a local path or s3://BUCKET/PREFIX")
    return parse_s3_uri(str(given))
