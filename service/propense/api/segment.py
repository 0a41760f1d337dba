"""Segment's tracking API, which RudderStack's clients speak too, as events and merges."""

import asyncio
import base64
import zlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from msgspec.json import encode as to_json
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError
from starlette.responses import Response
from starlette.types import Scope

from propense.api import metrics
from propense.api.events import MOST_BYTES, take_all
from propense.api.hot_path import Route, refusing
from propense.api.public import PublicRates
from propense.api.refusals import problem, refusal_as
from propense.domain import limits
from propense.domain.callers import Caller, Keyring
from propense.domain.errors import (
    RequestError,
    TooLargeError,
    UnauthorizedError,
    UnavailableError,
    WrongMethodError,
)
from propense.domain.events import Event, MergeRequest
from propense.domain.validation import describe, load_json, validated
from propense.serving.events import EventTaker

Loose = TypeVar("Loose", bound=BaseModel)

_CALLS = "batch", "track", "identify", "alias", "page", "screen", "group"
# The libraries for browsers send to the first letter.
_PATHS = {f"/v1/{spelling}": call for call in _CALLS for spelling in (call, call[0])}
_MOST_MESSAGES = 2_500
_TOLERATED_SKEW = timedelta(seconds=1)
_ERRORS_SHOWN = 10


class _Loose(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Properties(_Loose):
    product_id: str | None = None
    revenue: Any = None
    value: Any = None
    total: Any = None


class _Amount(_Loose):
    value: float = 1.0


class _Message(_Loose):
    """The fields of a call that are read."""

    user: str | None = Field(default=None, alias="userId")
    anonymous: str | None = Field(default=None, alias="anonymousId")
    previous: str | None = Field(default=None, alias="previousId")
    id: str | None = Field(default=None, alias="messageId")
    event: str | None = None
    properties: _Properties | None = None
    time: datetime | None = Field(
        default=None, validation_alias=AliasChoices("timestamp", "originalTimestamp")
    )
    sent_at: datetime | None = Field(default=None, alias="sentAt")


class SegmentRoutes:
    """One worker's routes. A call that has no meaning here, such as `page`, is passed over."""

    def __init__(self, taker: EventTaker, keyring: Keyring | None, rates: PublicRates) -> None:
        self._taker, self._keyring, self._rates = taker, keyring, rates

    def route_of(self, scope: Scope, caller: Caller | None) -> Route | None:
        if (call := _PATHS.get(scope["path"])) is None:
            return None
        handler = partial(self._answer, call, scope)
        return Route(
            f"/v1/{call}",
            handler if scope["method"] == "POST" else refusing(WrongMethodError("POST")),
            role="public",
            refuse=_refusal,
            most_bytes=MOST_BYTES,
            finds_key=True,
        )

    async def _answer(self, call: str, scope: Scope, body: bytes, caller: Caller) -> bytes:
        headers = dict(scope["headers"])
        body = _unzipped(body) if headers.get(b"content-encoding") == b"gzip" else body
        if not isinstance(sent := load_json(body), dict):
            raise RequestError("body: expected an object")
        caller = self._holder(headers, sent) or caller
        if not caller.has("public"):
            raise UnauthorizedError("writeKey: it must be a public, decide or admin key")
        if caller.is_public:
            await self._rates.charge_body(caller := self._rates.located(caller, scope), body)
        messages = sent.get("batch") if call == "batch" else [sent | {"type": call}]
        if not isinstance(messages, list) or len(messages) > _MOST_MESSAGES:
            raise RequestError(f"batch: expected a list of at most {_MOST_MESSAGES} calls")
        await self._rates.charge_batch(caller, len(messages))
        calls = [{"sentAt": sent.get("sentAt")} | one for one in messages if isinstance(one, dict)]
        merges = (
            self._merge(one, caller) for one in calls if one.get("type") in ("identify", "alias")
        )
        results: list[object] = [*await asyncio.gather(*merges)]
        tracks = [one for one in calls if one.get("type") == "track"]
        results += await take_all(self._taker, tracks, _event, caller)
        errors = [one for one in results if isinstance(one, RequestError)]
        for error in errors:  # The client sends a whole batch again, and its ids make that safe.
            if call != "batch" or isinstance(error, UnavailableError):
                raise error
        listed = {"errors": list(map(str, errors[:_ERRORS_SHOWN]))} if errors else {}
        return to_json({"success": True, **listed})

    def _holder(self, headers: dict[bytes, bytes], sent: dict[str, Any]) -> Caller | None:
        """The write key is the user's name in Basic authentication, or a field of the body."""
        key = str(sent.get("writeKey", "")).encode()
        scheme, _, login = headers.get(b"authorization", b"").partition(b" ")
        with suppress(ValueError):
            key = base64.b64decode(login).partition(b":")[0] if scheme == b"Basic" else key
        return self._keyring.holder(key) if self._keyring else None

    async def _merge(self, call: dict[str, Any], caller: Caller) -> RequestError | None:
        """An `identify` joins no two users, who may only have shared a device."""
        try:
            message, is_alias = _read(_Message, call), call["type"] == "alias"
            also = message.previous if is_alias else message.anonymous
            if is_alias or (message.user and also):
                request = validated(MergeRequest, {"unit": message.user, "also": also})
                await self._taker.merge(request, caller, if_alone=not is_alias)
        except RequestError as error:
            metrics.EVENTS["refused"].inc()
            return error
        return None


def _read(model: type[Loose], fields: object) -> Loose:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise RequestError(describe(error)) from None


def _event(call: dict[str, Any]) -> Event:
    message = _read(_Message, call)
    known = message.properties or _Properties()
    amounts = [one for one in (known.revenue, known.value, known.total) if one is not None]
    fields = {
        "unit": message.user or message.anonymous,
        "name": message.event,
        "value": _read(_Amount, {"value": amounts[0]} if amounts else {}).value,
        "item": known.product_id or None,
        "id": message.id or None,
        "time": _by_our_clock(message),
    }
    return validated(Event, fields)


def _by_our_clock(message: _Message) -> datetime | None:
    """The time of a call, moved by as much as its sender's clock was wrong when it was sent."""
    time, sent_at = message.time, message.sent_at
    if (
        time
        and sent_at
        and sent_at.tzinfo
        and abs(skew := datetime.now(UTC) - sent_at) > _TOLERATED_SKEW
    ):
        with suppress(OverflowError):
            return time + skew
    return time


def _unzipped(body: bytes) -> bytes:
    try:
        plain = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body, limits.BODY_BYTES + 1)
    except zlib.error as error:
        raise RequestError(f"body: it is not gzip ({error})") from None
    if len(plain) > limits.BODY_BYTES:
        raise TooLargeError(f"body: it is larger than the limit of {limits.BODY_BYTES} bytes")
    return plain


def _refusal(error: RequestError) -> Response:
    """Segment's clients read `code` and `message`, and know 400 for a bad call."""
    body = problem(error.code, str(error))
    status = 400 if error.status == RequestError.status else error.status
    return refusal_as(
        error, status, {"success": False, **body.error.model_dump(), **body.model_dump()}
    )
