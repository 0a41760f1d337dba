"""What the admin routes take from the path and the headers."""

import re
from typing import Annotated

from fastapi import Depends, Header, Path

from propense.domain.errors import RequestError
from propense.domain.names import NAME_PATTERN, check_name
from propense.store.versions import ABSENT

# A proxy that compresses a reply marks its ETag as weak.
_TAG = r'(?:W/)?"?([1-9][0-9]{0,9})"?'


async def _checked_name(
    name: Annotated[str, Path(json_schema_extra={"pattern": f"^{NAME_PATTERN}$"})],
) -> str:
    return check_name(name)


async def _expected_version(
    if_match: Annotated[
        str | None, Header(description='The version that you looked at, such as "3".')
    ] = None,
    if_none_match: Annotated[
        str | None, Header(description="* to create, but not to replace.")
    ] = None,
) -> int | None:
    if if_none_match is not None:
        if if_none_match != "*" or if_match is not None:
            raise RequestError("If-None-Match: it can only be *, and not beside If-Match")
        return ABSENT
    if if_match is None:
        return None
    if tag := re.fullmatch(_TAG, if_match):
        return int(tag[1])
    raise RequestError('If-Match: give one version, such as "3"')


CheckedName = Annotated[str, Depends(_checked_name)]
ExpectedVersion = Annotated[int | None, Depends(_expected_version)]
