"""OpenFeature's remote evaluation protocol, OFREP 0.3. A flag is an experiment."""

import asyncio
import hashlib
from functools import partial
from typing import Any

import msgspec
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from propense.api.deciding import BATCHES_AT_ONCE, each
from propense.api.hot_path import Route, refusing
from propense.api.public import PublicRates
from propense.api.refusals import refusal_as
from propense.domain.callers import Caller
from propense.domain.errors import (
    NoRouteError,
    RequestError,
    UnavailableError,
    UnknownExperimentError,
    WrongMethodError,
)
from propense.domain.messages import ChooseRequest
from propense.domain.names import is_name
from propense.domain.public import check_choice
from propense.domain.validation import load_json, validated
from propense.serving.decider import Decider
from propense.store.experiments.reading import all_names
from propense.store.redis.link import Link

_PREFIX, _FLAGS = "/ofrep/", "/ofrep/v1/evaluate/flags"
# The attribute of a context that may hold further fields of /choose, and those fields.
_OURS, _OUR_FIELDS = "propense", ("key", "baseline", "exclude", "deferred")
_REASONS = {"drawn": "SPLIT", "repeat": "SPLIT", "holdout": "TARGETING_MATCH", "baseline": "STATIC"}


class _ParseError(RequestError):
    """The body is not an evaluation request."""


class _TargetingKeyError(RequestError):
    """The experiment goes by units, and the context names none."""


_CODES: dict[type[RequestError], str] = {
    _ParseError: "PARSE_ERROR",
    _TargetingKeyError: "TARGETING_KEY_MISSING",
    UnknownExperimentError: "FLAG_NOT_FOUND",
    RequestError: "INVALID_CONTEXT",
}


class Ofrep:
    """The routes under /ofrep/."""

    def __init__(self, decider: Decider, link: Link, rates: PublicRates) -> None:
        self._decider, self._link, self._rates = decider, link, rates
        self._bulks = asyncio.Semaphore(BATCHES_AT_ONCE)

    def route_of(self, scope: Scope, caller: Caller | None) -> Route | None:
        if not (path := scope["path"]).startswith(_PREFIX):
            return None
        flag = path.removeprefix(_FLAGS).removeprefix("/") or None
        if path != _FLAGS and not path.startswith(f"{_FLAGS}/"):
            handler, flag = refusing(NoRouteError(f"Propense offers {_FLAGS}[/NAME]")), None
        elif scope["method"] != "POST":
            handler = refusing(WrongMethodError("POST"))
        elif flag:
            handler = partial(self._one, flag)
        else:
            handler = partial(self._bulk, dict(scope["headers"]).get(b"if-none-match", b""))
        label = "/ofrep/flag" if flag else "/ofrep/flags"
        return Route(label, handler, role="public", refuse=partial(_refusal, flag), experiment=flag)

    async def _one(self, flag: str, body: bytes, caller: Caller) -> bytes:
        if not is_name(caller.check(flag)):
            raise UnknownExperimentError(flag[:64])
        return to_json(await self._evaluate(_request(flag, body, caller)))

    async def _bulk(self, known_tags: bytes, body: bytes, caller: Caller) -> Response:
        """Evaluates every flag. Providers fetch ahead of use, so the decisions are deferred."""
        request = _request("any", body, caller)
        if request.unit and not request.key:
            # Providers poll. With a key they get the same decisions while those are open.
            request.key = (
                f"ofrep-{_digest(msgspec.json.encode(request.model_dump(), order='sorted'))}"
            )

        async def evaluate(flag: str) -> dict[str, Any] | None:
            config = await self._decider.config_of(flag)
            if not (config.arms or config.catalogue or config.catalogue_model):
                return None  # Its arms come with each request.
            fields = {"experiment": flag, "deferred": True}
            return await self._evaluate(request.model_copy(update=fields), may_be_cached=True)

        async with self._bulks:
            names = list(filter(caller.reaches, await all_names(self._link)))
            await self._rates.charge_batch(caller, len(names))
            results = await each(evaluate, names)
        flags = []
        for flag, result in zip(names, results, strict=True):
            if isinstance(result, UnavailableError):
                raise result
            if result and not isinstance(result, UnknownExperimentError):
                flags.append(_failure(flag, result) if isinstance(result, RequestError) else result)
        reply = to_json({"flags": flags})
        headers = {"etag": f'"{_digest(reply)}"'}
        if headers["etag"].encode() in known_tags:
            return Response(status_code=304, headers=headers)
        return Response(reply, headers=headers, media_type="application/json")

    async def _evaluate(
        self, request: ChooseRequest, may_be_cached: bool = False
    ) -> dict[str, Any]:
        flag = request.experiment
        config = await self._decider.config_of(flag)
        if request.unit is None and (config.sticky_s or config.holdout):
            raise _TargetingKeyError("targetingKey: this flag has sticky arms or a holdout")
        [decision], offers = await self._decider.choose(request)
        if offers:
            config = await self._decider.config_of(flag)  # which that may have found to be newer
        if may_be_cached and config.sticky_s and decision.source != "drawn":
            # A provider shows the arm from its cache, under an old decision's id, and so cannot
            # activate this one. What the unit then does still belongs to the arm's stay.
            await self._decider.activate_if_seen(decision)
        told = ("decision_id", "propensity", "version", "source")
        return {
            "key": flag,
            "value": config.arm_features.get(decision.arm, {}).get("value", decision.arm),
            "variant": decision.arm,
            "reason": _REASONS[decision.source],
            "metadata": {name: getattr(decision, name) for name in told},
        }


def _request(flag: str, body: bytes, caller: Caller) -> ChooseRequest:
    try:
        document = load_json(body or b"{}")
    except RequestError as error:
        raise _ParseError(str(error)) from None
    if not isinstance(document, dict):
        raise _ParseError('body: expected {"context": {"targetingKey": "user-17"}}')
    context = {} if document.get("context") is None else document["context"]
    if not isinstance(context, dict):
        raise RequestError("context: expected an object")
    unit, ours = context.pop("targetingKey", None), context.pop(_OURS, {})
    if not (isinstance(ours, dict) and ours.keys() <= set(_OUR_FIELDS)):
        raise RequestError(f"context.{_OURS}: expected an object of {', '.join(_OUR_FIELDS)}")
    fields = {"experiment": flag, "unit": None if unit == "" else unit, "context": context}
    request = validated(ChooseRequest, ours | fields)
    if caller.is_public:
        check_choice(request)
    return request


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def _failure(flag: str | None, error: RequestError) -> dict[str, Any]:
    named = {"key": flag[:256]} if flag else {}
    return named | {"errorCode": _CODES.get(type(error), "GENERAL"), "errorDetails": str(error)}


def _refusal(flag: str | None, error: RequestError) -> Response:
    status = 400 if error.status in (409, 422) else error.status
    return refusal_as(error, status, _failure(flag, error))
