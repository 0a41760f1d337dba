"""What the admin routes take from the path, the headers and the key."""

import re
from typing import Annotated

from fastapi import Depends, Header, Path, Request
from starlette.convertors import PathConvertor, register_url_convertor

from propense.domain import limits
from propense.domain.callers import Caller
from propense.domain.errors import RequestError
from propense.domain.names import NAME_PATTERN, check_name
from propense.experiments.service import ExperimentService
from propense.store.experiments.versions import ABSENT

# A proxy that compresses a reply marks its ETag as weak.
_TAG = r'(?:W/)?"?([1-9][0-9]{0,9})"?'


class _AnyText(PathConvertor):
    """The rest of a path. Starlette's own `path` stops at a line break, which an id may have."""

    regex = r"[\s\S]*"


register_url_convertor("text", _AnyText())
# A unit's or an item's, in a path that has `{...:text}`.
AnyId = Annotated[str, Path(min_length=1, max_length=limits.ID_LENGTH)]


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


KeyHolder = Annotated[Caller, Depends(_caller)]


async def _service(request: Request, caller: KeyHolder) -> ExperimentService:
    return ExperimentService(request.app.state.link, caller, request.app.state.pseudonyms)


async def _checked_name(
    name: Annotated[str, Path(json_schema_extra={"pattern": f"^{NAME_PATTERN}$"})],
    caller: KeyHolder,
) -> str:
    return check_name(caller.check(name))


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


Service = Annotated[ExperimentService, Depends(_service)]
# Of an experiment, a model or a catalogue that the caller reaches.
CheckedName = Annotated[str, Depends(_checked_name)]
ExpectedVersion = Annotated[int | None, Depends(_expected_version)]
