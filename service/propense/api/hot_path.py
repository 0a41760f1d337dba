"""Serves the deciding routes as plain ASGI, without FastAPI and its per-request costs."""

from collections.abc import AsyncIterator, Awaitable, Callable
from time import perf_counter
from typing import NamedTuple, NoReturn

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from propense.api import metrics
from propense.api.large_requests import (
    LARGE_BYTES,
    LargeBodyError,
    LargeReplies,
    WholeRequest,
    replaying,
)
from propense.api.public import PublicRates
from propense.api.refusal_counts import RefusalCounts
from propense.api.refusals import refusal
from propense.domain import limits
from propense.domain.callers import Caller, Role
from propense.domain.errors import RequestError, TooLargeError, UnavailableError
from propense.http.exchange import Reply, header_lines
from propense.serving.decider import Delegate

# From a request's body to the JSON of its reply, or else to a whole reply.
Handler = Callable[[bytes, Caller], Awaitable[bytes | Response]]

_JSON_LINES = b"content-type: application/json\r\ncontent-length: %d\r\n"
_NAMING_BYTES = 4096


class Route(NamedTuple):
    """What answers a request, who may send it, and how it is refused."""

    label: str  # in the metrics, so it must not come from the request
    handler: Handler
    status: int = 200
    role: Role | None = "decide"  # None if any key will do
    refuse: Callable[[RequestError], Response] = refusal
    experiment: str | None = None  # unless the body names it
    most_bytes: float = LARGE_BYTES  # for the worker itself; a larger body goes to its helper
    finds_key: bool = False  # If so, its handler also gets a caller whose headers had no key.

    @property
    def decides(self) -> bool:
        """Whether it is one that an app calls as it serves its visitors."""
        return self.role in ("public", "decide")


def refusing(error: RequestError) -> Handler:
    """A handler that only refuses, so that the caller's key is checked first."""

    async def refuse(body: bytes, caller: Caller) -> NoReturn:
        raise error.with_traceback(None)  # which would grow, where a route is kept

    return refuse


class _Arriving:
    """The bytes that a worker holds of bodies that are not yet whole."""

    size = 0


async def body_chunks(receive: Receive, limit: int) -> AsyncIterator[tuple[bytes, bool]]:
    """Each part of a body, and whether more is to come. It stops as soon as the limit is passed."""
    size, more = 0, True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise RequestError("body: the connection closed before it was complete")
        if (size := size + len(message["body"])) > limit:
            raise TooLargeError(f"body: it is larger than the limit of {limit} bytes")
        yield message["body"], (more := message["more_body"])


async def read_body(receive: Receive) -> bytes:
    """The body, whatever its content type."""
    chunks, held = [], 0
    try:
        async for chunk, more in body_chunks(receive, limits.BODY_BYTES):
            chunks.append(chunk)
            if more and _Arriving.size > limits.IN_FLIGHT_BYTES:
                raise UnavailableError("this worker has all the unfinished bodies that it can hold")
            held += len(chunk)
            _Arriving.size += len(chunk)
    finally:
        _Arriving.size -= held
    return b"".join(chunks)


class HotPath:
    """Runs routes, within the limits on what one worker holds at a time."""

    def __init__(
        self, refusals: RefusalCounts, rates: PublicRates, delegate: Delegate | None
    ) -> None:
        self._refusals, self._rates, self._delegate = refusals, rates, delegate
        self._in_flight = self._bytes = 0
        self._large_replies = LargeReplies()

    async def answer(
        self, route: Route, caller: Caller, scope: Scope, receive: Receive, send: Send
    ) -> None:
        body = b""
        try:
            body = await read_body(receive)
            if caller.is_public:
                caller = self._rates.located(caller, scope)
                await self._rates.charge_body(caller, body)
        except RequestError as error:
            route = route._replace(handler=refusing(error))
            body = body[:_NAMING_BYTES]  # enough to tell which experiment was refused
        try:
            if len(body) > route.most_bytes and self._delegate:
                raise LargeBodyError
            reply = await self.reply(route, caller, body)
        except LargeBodyError:
            return await self._forward({**scope, "caller": caller}, body, send, route.refuse)
        if isinstance(reply, bytes):
            reply = Response(reply, route.status, media_type="application/json" if reply else None)
        return await reply(scope, receive, send)

    async def direct(self, route: Route, caller: Caller, body: bytes) -> Reply:
        """As `answer`, for a short body that has arrived whole."""
        reply = await self.reply(route, caller, body)
        if isinstance(reply, bytes):
            return route.status, _JSON_LINES % len(reply) if reply else b"", reply
        return reply.status_code, header_lines(reply.raw_headers), bytes(reply.body)

    async def reply(self, route: Route, caller: Caller, body: bytes) -> bytes | Response:
        started = perf_counter()
        try:
            self._hold(len(body))
            reply = await route.handler(body, caller)
        except RequestError as error:
            if route.decides:
                self._refusals.note(error, route.experiment or body, caller)
            reply = route.refuse(error)
        finally:
            self._in_flight, self._bytes = self._in_flight - 1, self._bytes - len(body)
        metrics.answered(route.label, perf_counter() - started)
        return reply

    def _hold(self, size: int) -> None:
        """Counts a request as held, even if it is refused for being one too many."""
        self._in_flight, self._bytes = self._in_flight + 1, self._bytes + size
        if self._in_flight > limits.IN_FLIGHT or self._bytes - size >= limits.IN_FLIGHT_BYTES:
            raise UnavailableError("this worker has all the requests that it can hold")

    async def _forward(
        self, scope: Scope, body: bytes, send: Send, refuse: Callable[[RequestError], Response]
    ) -> None:
        assert self._delegate is not None
        try:
            self._hold(len(body))
            for message in await self._delegate(WholeRequest(scope, body), ()):
                await send(message)
        except RequestError as error:
            await refuse(error)(scope, replaying(body), send)
        finally:
            self._in_flight, self._bytes = self._in_flight - 1, self._bytes - len(body)

    async def pass_on(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Has FastAPI answer, in the helper if the request or its likely reply is large."""
        path = scope["path"]
        if self._delegate and path.startswith(("/experiments", "/preview")):
            try:
                body = await read_body(receive)
            except RequestError as error:
                return await refusal(error)(scope, receive, send)
            if len(body) > LARGE_BYTES or self._large_replies.are_likely(path):
                return await self._forward(
                    scope, body, self._large_replies.watch(path, send), refusal
                )
            receive, send = replaying(body), self._large_replies.watch(path, send)
        return await app(scope, receive, send)
