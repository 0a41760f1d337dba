"""Serves the deciding routes as plain ASGI, in front of FastAPI and its per-request costs."""

from time import perf_counter

from starlette.types import ASGIApp, Receive, Scope, Send

from propense.api import metrics
from propense.api.deciding import Handlers
from propense.api.refusals import refusal
from propense.domain import limits
from propense.domain.errors import RequestError, TooLargeError, UnavailableError

_JSON = (b"content-type", b"application/json")


async def read_body(receive: Receive, limit: int = limits.BODY_BYTES) -> bytes:
    """The body, whatever its content type. Reading stops as soon as it passes the limit."""
    chunks: list[bytes] = []
    size = 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise RequestError("body: the connection closed before it was complete")
        chunks.append(message["body"])
        size += len(chunks[-1])
        if size > limit:
            raise TooLargeError(f"body: it is larger than the limit of {limit} bytes")
        if not message["more_body"]:
            return b"".join(chunks)


def with_hot_path(handlers: Handlers, other_routes: ASGIApp) -> ASGIApp:
    """An app that answers the deciding routes, within the limits, and passes the others on."""
    in_flight = in_flight_bytes = 0

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal in_flight, in_flight_bytes
        handler = handlers.by_path.get(scope["path"])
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
                reply = await handler(body)
            finally:
                in_flight, in_flight_bytes = in_flight - 1, in_flight_bytes - len(body)
        except RequestError as error:
            await refusal(error)(scope, receive, send)
        else:
            headers = [_JSON, (b"content-length", b"%d" % len(reply))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": reply})
        metrics.answered(scope["path"], perf_counter() - started)

    return app
