"""Where a log is kept: a local folder, or a bucket that speaks S3."""

import re
from pathlib import Path

from propense.domain.errors import LogError
from propense.log.storage.local import LocalLocation
from propense.log.storage.location import HIDDEN, Location, StorageError

__all__ = ["HIDDEN", "LocalLocation", "Location", "StorageError", "locate"]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


def locate(given: str | Path) -> Location:
    """Touches no storage. A refusal never repeats the URI, which may hold a password."""
    scheme = _SCHEME.match(given) if isinstance(given, str) else None
    if scheme is None:
        return LocalLocation(Path(given).expanduser())
    if scheme[1].lower() != "s3":
        raise LogError(f"{scheme[0]} is not supported; give a local path or s3://BUCKET/PREFIX")
    # Imported late, as some builds of pyarrow have no S3.
    try:
        from propense.log.storage.s3_uri import parse_s3_uri
    except ImportError:
        raise LogError("this pyarrow was built without S3; install the one from PyPI") from None
    return parse_s3_uri(str(given))
