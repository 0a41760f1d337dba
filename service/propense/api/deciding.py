"""The handlers of /choose, /reward and /activate, and of their batches: a body in, a body out."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from msgspec.json import encode as to_json
from starlette.types import Scope

from propense.api import metrics
from propense.api.hot_path import Route, refusing
from propense.api.large_requests import LARGE_BYTES, LargeBodyError
from propense.api.public import PublicRates
from propense.api.refusal_counts import RefusalCounts
from propense.api.refusals import refusal_in_batch
from propense.domain.callers import Caller
from propense.domain.decision import split_decision_id
from propense.domain.errors import (
    RequestError,
    UnknownDecisionError,
    WindowClosedError,
    WrongMethodError,
)
from propense.domain.messages import ActivateRequest, ChooseRequest, RewardRequest, Status
from propense.domain.public import check_choice, counting_once
from propense.domain.validation import parse, split_batch
from propense.serving.decider import Decider
from propense.serving.rewards import Rewarder

Naming = TypeVar("Naming", bound=ActivateRequest)

# A batch starts as many requests at a time as keep a turn of the event loop about this short.
_TURN_S = 0.005
_SHARE_S = 0.0005  # But it always starts as many as take this long to start.
_MOST_AT_ONCE, _MOST_AHEAD = 256, 24
BATCHES_AT_ONCE = 4  # Others wait as their bodies, which take far less room.


class Handlers:
    """One worker's handlers, and their routes."""

    def __init__(
        self,
        decider: Decider,
        rewarder: Rewarder,
        refusals: RefusalCounts,
        rates: PublicRates,
        has_helper: bool,
    ) -> None:
        self._rates = rates
        self._decider, self._rewarder, self._refusals = decider, rewarder, refusals
        self._most_bytes = LARGE_BYTES if has_helper else math.inf
        self._batches = asyncio.Semaphore(BATCHES_AT_ONCE)
        handlers = {
            "/choose": self.choose,
            "/reward": self.reward,
            "/activate": self.activate,
            "/choose/batch": self.choose_batch,
            "/reward/batch": self.reward_batch,
        }
        self._routes = {
            path: Route(
                path, handler, role="public", most_bytes=LARGE_BYTES * (4 if "batch" in path else 1)
            )
            for path, handler in handlers.items()
        }

    def route_of(self, scope: Scope, caller: Caller | None) -> Route | None:
        route = self._routes.get(scope["path"])
        if route and scope["method"] != "POST":
            return route._replace(handler=refusing(WrongMethodError("POST")))
        return route

    async def choose(self, body: bytes, caller: Caller) -> bytes:
        request = parse(ChooseRequest, body)
        caller.check(request.experiment)
        if caller.is_public:
            check_choice(request)
        page, _ = await self._decider.choose(request)
        first = page[0]
        reply: dict[str, Any] = {
            "decision_id": first.decision_id,
            "experiment": first.experiment,
            "arm": first.arm,
            "propensity": first.propensity,
            "version": first.version,
        }
        if first.slot:
            reply["slots"] = [
                {"id": d.slot, "arm": d.arm, "propensity": d.propensity} for d in page
            ]
        if first.source != "drawn":
            reply["source"] = first.source
        return to_json(reply)

    async def reward(self, body: bytes, caller: Caller) -> bytes:
        return await counted(self._rewarder.reward(_reward_request(body, caller)))

    async def activate(self, body: bytes, caller: Caller) -> bytes:
        request = _permitted(ActivateRequest, body, caller)
        return to_json({"status": await self._rewarder.activate(request)})

    async def choose_batch(self, body: bytes, caller: Caller) -> bytes:
        async with self._batches:
            bodies = await self._split(body, caller)
            results = await each(partial(self.choose, caller=caller), bodies)
            return self._results(bodies, results, caller)

    async def reward_batch(self, body: bytes, caller: Caller) -> bytes:
        async def parsed(one: bytes) -> RewardRequest:
            return _reward_request(one, caller)

        async with self._batches:
            items = await each(parsed, bodies := await self._split(body, caller))
            valid = [item for item in items if isinstance(item, RewardRequest)]
            done = iter(await each(counted, await self._rewarder.in_order(valid)))
            results = [item if isinstance(item, RequestError) else next(done) for item in items]
            return self._results(bodies, results, caller)

    async def _split(self, body: bytes, caller: Caller) -> list[bytes]:
        """A batch takes turns with other requests, but cannot do so within one of its own."""
        if max(map(len, bodies := split_batch(body)), default=0) > self._most_bytes:
            raise LargeBodyError
        await self._rates.charge_batch(caller, len(bodies))
        return bodies

    def _results(self, bodies: Sequence[bytes], results: list[Any], caller: Caller) -> bytes:
        for place, result in enumerate(results):
            if isinstance(result, RequestError):
                self._refusals.note(result, bodies[place], caller)
                results[place] = refusal_in_batch(result)
        return b'{"results":[%b]}' % b",".join(results)


def _permitted(kind: type[Naming], body: bytes, caller: Caller) -> Naming:
    """A request that names a decision, which must be of an experiment that the caller reaches."""
    request = parse(kind, body)
    if caller.patterns is not None:
        by_id = split_decision_id(request.decision_id or "")
        for name in filter(None, (request.experiment, by_id and by_id[0])):
            caller.check(name)
    return request


def _reward_request(body: bytes, caller: Caller) -> RewardRequest:
    request = _permitted(RewardRequest, body, caller)
    return counting_once(request) if caller.is_public else request


async def counted(rewarding: Awaitable[Status]) -> bytes:
    try:
        status = await rewarding
    except WindowClosedError:
        metrics.REWARDS["late"].inc()
        raise
    except UnknownDecisionError:
        metrics.REWARDS["unknown"].inc()
        raise
    metrics.REWARDS[status].inc()
    return to_json({"status": status})


async def each(do: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Each item's result or RequestError. Other callers get their turns in between."""
    tasks: list[asyncio.Task[Any]] = []
    loop, at_once = asyncio.get_running_loop(), 1
    while some := items[len(tasks) : len(tasks) + at_once]:
        # Requests that wait for the same thing all go on in one turn, so few may be waiting.
        if len(tasks) >= (ahead := at_once + _MOST_AHEAD) and not tasks[-ahead].done():
            await asyncio.wait([tasks[-ahead]])
        times = [perf_counter()]
        loop.call_soon(_note_time, times)
        tasks += map(loop.create_task, map(do, some))
        loop.call_soon(_note_time, times)
        await asyncio.sleep(0)
        await asyncio.sleep(0)  # Those that read a context are scored together, a turn later.
        # On a busy worker every turn is long, and the batch must still get its share.
        growth = max(_TURN_S / (perf_counter() - times[0]), _SHARE_S / (times[2] - times[1]))
        # Until some have ended, their cost is not known.
        most = _MOST_AT_ONCE if tasks[0].done() else _MOST_AHEAD // 4
        at_once = max(min(int(len(some) * min(growth, 4)), most), 1)
    results = []
    for task in tasks:
        try:
            results.append(await task)
        except RequestError as error:
            results.append(error)
    return results


def _note_time(times: list[float]) -> None:
    times.append(perf_counter())
