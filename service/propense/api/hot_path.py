"""/choose and /reward as plain ASGI handlers, in front of FastAPI and its per-request costs."""

from functools import lru_cache
from time import perf_counter

from pydantic_core import to_json
from starlette.types import ASGIApp, Receive, Scope, Send

from propense.api import metrics
from propense.api.wire import read_body, refusal
from propense.domain import limits
from propense.domain.errors import (
    RequestError,
    UnavailableError,
    UnknownDecisionError,
    WindowClosedError,
)
from propense.domain.messages import ChooseRequest, RewardRequest
from propense.domain.validation import parse
from propense.serving.decider import Decider
from propense.store.records import Head, decision_id

_JSON = (b"content-type", b"application/json")


async def choose(decider: Decider, body: bytes) -> bytes:
    request = parse(ChooseRequest, body)
    decision = await decider.choose(request)
    if decision.is_new:
        metrics.count_decision(request.experiment)
    # A name and an id need no escaping, and formatting is several times quicker than encoding.
    return b'{"decision_id":"%b","experiment":"%b",%b' % (
        decision_id(request.experiment, decision.token).encode(),
        request.experiment.encode(),
        _end_of_reply(decision.head),
    )


@lru_cache(maxsize=1024)
def _end_of_reply(head: Head) -> bytes:
    return to_json({"arm": head.arm, "propensity": head.propensity, "version": head.version})[1:]


async def reward(decider: Decider, body: bytes) -> bytes:
    try:
        status = await decider.reward(parse(RewardRequest, body))
    except WindowClosedError:
        metrics.REWARDS["late"].inc()
        raise
    except UnknownDecisionError:
        metrics.REWARDS["unknown"].inc()
        raise
    metrics.REWARDS[status].inc()
    return to_json({"status": status})


HANDLERS = {"/choose": choose, "/reward": reward}


def with_hot_path(decider: Decider, other_routes: ASGIApp) -> ASGIApp:
    in_flight = in_flight_bytes = 0

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal in_flight, in_flight_bytes
        handler = HANDLERS.get(scope["path"])
        if handler is None or scope["method"] != "POST":
            await other_routes(scope, receive, send)
            return
        started = perf_counter()
        try:
            body = await read_body(receive)
            if in_flight >= limits.IN_FLIGHT or in_flight_bytes >= limits.IN_FLIGHT_BYTES:
                raise UnavailableError("this worker has all the requests that it can hold")
            in_flight, in_flight_bytes = in_flight + 1, in_flight_bytes + len(body)
            try:
                reply = await handler(decider, body)
            finally:
                in_flight, in_flight_bytes = in_flight - 1, in_flight_bytes - len(body)
        except RequestError as error:
            await refusal(error)(scope, receive, send)
        else:
            headers = [_JSON, (b"content-length", b"%d" % len(reply))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": reply})
        metrics.LATENCY[scope["path"]].observe(perf_counter() - started)

    return app
