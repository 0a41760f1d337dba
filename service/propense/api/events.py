"""The handlers of /events and /units/merge."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.json import encode as to_json
from starlette.types import Scope

from propense.api import metrics
from propense.api.hot_path import Route, refusing
from propense.api.large_requests import LARGE_BYTES
from propense.api.public import PublicRates
from propense.api.refusals import refusal_in_batch
from propense.domain.callers import Caller
from propense.domain.errors import RequestError, WrongMethodError
from propense.domain.events import Event, MergeRequest
from propense.domain.messages import Status
from propense.domain.validation import parse, split_batch
from propense.serving.events import EventTaker

Sent = TypeVar("Sent")

MOST_BYTES = 4 * LARGE_BYTES  # of a batch that the worker takes itself
_AT_ONCE = 250  # events, after which other requests get a turn
_RESULTS = {status: to_json({"status": status}) for status in ("recorded", "duplicate")}


class EventHandlers:
    """One worker's handlers, and their routes."""

    def __init__(self, taker: EventTaker, rates: PublicRates) -> None:
        self._taker, self._rates = taker, rates
        self._routes = {
            "/events": Route("/events", self.events, role="public", most_bytes=MOST_BYTES),
            "/units/merge": Route("/units/merge", self.merge),
        }

    def route_of(self, scope: Scope, caller: Caller | None) -> Route | None:
        route = self._routes.get(scope["path"])
        if route is None or scope["method"] == "POST":
            return route
        if scope["method"] == "GET" or (route.label, scope["method"]) == ("/units/merge", "DELETE"):
            return None  # It lists the events, or is about the unit named "merge".
        return route._replace(handler=refusing(WrongMethodError("POST")))

    async def events(self, body: bytes, caller: Caller) -> bytes:
        await self._rates.charge_batch(caller, len(sent := split_batch(body, "events")))
        results = await take_all(self._taker, sent, _parsed, caller)
        replies = (_RESULTS[one] if type(one) is str else _refused(one) for one in results)
        return b'{"results":[%b]}' % b",".join(replies)

    async def merge(self, body: bytes, caller: Caller) -> bytes:
        return _RESULTS[await self._taker.merge(parse(MergeRequest, body), caller)]


def _parsed(body: bytes) -> Event:
    return parse(Event, body)


def _refused(error: object) -> bytes:
    assert isinstance(error, RequestError)
    return refusal_in_batch(error)


async def take_all(
    taker: EventTaker, sent: Sequence[Sent], read: Callable[[Sent], Event], caller: Caller
) -> list[Status | RequestError]:
    """What became of each. One that cannot be `read` fails alone."""

    async def take(some: Sequence[Sent]) -> list[Status | RequestError]:
        events: list[Event | RequestError] = []
        for one in some:
            try:
                events.append(read(one))
            except RequestError as error:
                events.append(error)
        done = iter(await taker.take([one for one in events if type(one) is Event], caller))
        return [one if isinstance(one, RequestError) else next(done) for one in events]

    tasks = []
    for start in range(0, len(sent), _AT_ONCE):
        tasks.append(asyncio.create_task(take(sent[start : start + _AT_ONCE])))
        await asyncio.sleep(0)
    results = [result for task in tasks for result in await task]
    for status, count in Counter(one if type(one) is str else "refused" for one in results).items():
        metrics.EVENTS[status].inc(count)
    return results
