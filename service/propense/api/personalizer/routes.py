"""Finds a request's loop and route, and words refusals as Personalizer's clients expect."""

import re
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, lru_cache, partial
from typing import NamedTuple
from urllib.parse import unquote

from starlette.responses import Response
from starlette.types import Scope

from propense.api.hot_path import Route, refusing
from propense.api.personalizer.configuration import policy_configuration, service_configuration
from propense.api.personalizer.events import Events
from propense.api.refusals import refusal_as
from propense.domain.callers import Caller, Role
from propense.domain.errors import (
    NoRouteError,
    RequestError,
    UnauthorizedError,
    UnknownExperimentError,
    WrongMethodError,
)
from propense.domain.names import check_name
from propense.experiments.service import ExperimentService
from propense.store.redis.link import Link

# An endpoint that ends in a slash gives two. The version is in the path or in the query.
_PATH = re.compile(r"(?:/loops/([^/]+))?/+personalizer(?:/v\d[^/]*)?(?:/+(.*?)/?)?", re.IGNORECASE)
_EVENT = re.compile(r"(multislot/)?(?:rank|events/([^/]+)/(reward|activate))", re.IGNORECASE)
_LABEL = "/personalizer"

_NOT_OFFERED = {
    "evaluations": "run `evaluate-logs` on the log",
    "featureimportances": "read `model` in GET /experiments/{loop}",
    "logs": "the log is a folder of Parquet files, which you read and delete yourself",
    "model": "see GET /experiments/{loop} for the model, and /models for trained ones",
    "configurations/applyfromevaluation": "try a challenger, and POST /experiments/{loop}/promote",
    "status": "use GET /readyz",
}
_LOST_ROUTE = (
    "Personalizer's routes are under /loops/NAME/personalizer/. A client that loses that part "
    "needs an endpoint without a path, and a key that is limited to one experiment"
)
_CODES = {
    401: "Unauthorized",
    403: "OperationNotAllowed",
    404: "ResourceNotFound",
    405: "OperationNotAllowed",
    413: "PayloadSizeExceeded",
    503: "InternalServerError",
}
_THEIR_NAMES = {
    "arms": "actions",
    "context": "contextFeatures",
    "exclude": "excludedActions",
    "key": "eventId",
    "deferred": "deferActivation",
    "slot": "slotId",
    "reward_window_s": "rewardWaitTime",
    "default_reward": "defaultReward",
    "floor": "explorationPercentage",
}
_OUR_NAME = re.compile(rf"(?:^|(?<=; ))({'|'.join(_THEIR_NAMES)})(?=[.:])")

_Headers = Iterable[tuple[bytes, bytes]]


class _Operation(NamedTuple):
    """A route for any loop. `run` takes the loop, the body and the caller."""

    name: str
    run: Callable[[str, bytes, Caller], Awaitable[bytes]]
    invalid: str  # the code for a request that is wrong, which the first version does not have
    status: int = 200
    methods: tuple[str, ...] = ("POST",)
    role: Role = "decide"


class Personalizer:
    """The routes under /loops/NAME/personalizer/, and under /personalizer/ for a key's one loop."""

    def __init__(self, events: Events, link: Link) -> None:
        self._events, self._link = events, link
        self._find_recurring = lru_cache(maxsize=256)(self._find)

    def route_of(self, scope: Scope, caller: Caller | None) -> Route | None:
        # An event's id may hold an encoded slash.
        path, method = scope["raw_path"].decode("latin-1"), scope["method"]
        keys_loop = caller.only_experiment if caller else None
        if path.endswith("/rank"):
            return self._find_recurring(path, method, keys_loop)
        return self._find(path, method, keys_loop, scope["headers"])

    def _find(
        self, path: str, method: str, keys_loop: str | None, headers: _Headers = ()
    ) -> Route | None:
        if not (found := _PATH.fullmatch(path)):
            return _refusing(NoRouteError(_LOST_ROUTE)) if path.startswith("/loops/") else None
        loop = unquote(found[1]) if found[1] else keys_loop
        operation = self._operation(found[2] or "", method, headers)
        if operation is None:
            return _refusing(_not_offered(found[2] or "", loop))
        refuse = _refusal_with("BadRequest" if "/v1.0/" in path else operation.invalid)
        handler = partial(_run, operation, loop, method)
        label = f"{_LABEL}/{operation.name}"
        return Route(label, handler, operation.status, operation.role, refuse, loop)

    def _operation(self, path: str, method: str, headers: _Headers) -> _Operation | None:
        events = self._events
        if event := _EVENT.fullmatch(path):
            slots, event_id = bool(event[1]), unquote(event[2] or "")
            if not event_id:
                return _Operation(
                    "rank",
                    lambda loop, body, _: events.rank(loop, body, slots),
                    "InvalidRankRequest",
                    201,
                )
            if event[3].lower() == "activate":
                return _Operation(
                    "activate",
                    lambda loop, *_: events.activate(loop, event_id),
                    "InvalidEventIdToActivate",
                    204,
                )
            sent_as = dict(headers).get(b"x-ms-client-request-id", b"").decode("latin-1")
            return _Operation(
                "reward",
                lambda loop, body, _: events.reward(loop, body, slots, event_id, sent_as),
                "InvalidRewardRequest",
                204,
            )
        if path.lower() not in _CONFIGURATIONS:
            return None
        configure, invalid, methods = _CONFIGURATIONS[path.lower()]
        return _Operation(
            "configurations",
            lambda loop, body, by: configure(ExperimentService(self._link, by), loop, method, body),
            invalid,
            methods=methods,
            role="read" if method == "GET" else "admin",
        )


_CONFIGURATIONS = {
    "configurations/service": (
        service_configuration,
        "InvalidServiceConfiguration",
        ("GET", "PUT"),
    ),
    "configurations/policy": (
        policy_configuration,
        "InvalidPolicyConfiguration",
        ("GET", "PUT", "DELETE"),
    ),
}


async def _run(
    operation: _Operation, loop: str | None, method: str, body: bytes, caller: Caller
) -> bytes:
    if method not in operation.methods:
        raise WrongMethodError(*operation.methods)
    if loop is None:
        raise NoRouteError(
            "name the loop: end the endpoint with /loops/NAME, or use a key that is limited to "
            "one experiment"
        )
    try:
        return await operation.run(check_name(caller.check(loop)), body, caller)
    except UnknownExperimentError:
        raise UnknownLoopError(loop) from None


class UnknownLoopError(UnknownExperimentError):
    """An unknown experiment, in words for a caller of Personalizer's API."""

    def __str__(self) -> str:
        return "there is no such loop; a PUT to its configurations/service makes it"


def _not_offered(path: str, loop: str | None) -> NoRouteError:
    for start, advice in _NOT_OFFERED.items():
        if f"{path.lower()}/".startswith(f"{start}/"):
            instead = advice.format(loop=(loop or "NAME")[:64])
            return NoRouteError(f"Propense does not offer /{start}; instead, {instead}")
    return NoRouteError(
        "there is no such route; Propense offers rank, reward and activate, with or without "
        "slots, and configurations/service and configurations/policy"
    )


def _refusing(error: RequestError) -> Route:
    return Route(_LABEL, refusing(error), role=None, refuse=_refusal_with("BadRequest"))


@cache
def _refusal_with(invalid: str) -> Callable[[RequestError], Response]:
    def refuse(error: RequestError) -> Response:
        status, code = error.status if error.status in _CODES else 400, _CODES.get(error.status)
        message = _OUR_NAME.sub(lambda ours: _THEIR_NAMES[ours[1]], str(error))
        if isinstance(error, UnauthorizedError):
            message = "send a valid key as Ocp-Apim-Subscription-Key; Entra tokens are not taken"
        body = {"error": {"code": code or invalid, "message": message}}
        response = refusal_as(error, status, body)
        response.headers["x-ms-error-code"] = code or invalid
        return response

    return refuse
