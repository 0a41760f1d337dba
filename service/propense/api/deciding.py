"""The handlers of /choose, /reward and /activate, and of their batches: a body in, a body out."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from time import perf_counter
from typing import Any

from pydantic_core import to_json

from propense.api import metrics
from propense.api.refusals import refusal_in_batch
from propense.domain.errors import RequestError, UnknownDecisionError, WindowClosedError
from propense.domain.messages import ActivateRequest, ChooseRequest, RewardRequest, Status
from propense.domain.validation import parse, split_batch
from propense.serving.decider import Decider
from propense.serving.rewards import Rewarder

PATHS = ("/choose", "/reward", "/activate", "/choose/batch", "/reward/batch")

# A batch starts as many requests at a time as keep a turn of the event loop about this short.
_TURN_S = 0.005
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 1, 256
_BATCHES_AT_ONCE = 4  # Others wait as their bodies, which take far less room.


class Handlers:
    """One worker's handlers, `by_path`."""

    def __init__(self, decider: Decider, rewarder: Rewarder) -> None:
        self._decider, self._rewarder = decider, rewarder
        self._batches = asyncio.Semaphore(_BATCHES_AT_ONCE)
        handlers = self.choose, self.reward, self.activate, self.choose_batch, self.reward_batch
        self.by_path = dict(zip(PATHS, handlers, strict=True))

    async def choose(self, body: bytes) -> bytes:
        page, is_new = await self._decider.choose(parse(ChooseRequest, body))
        first = page[0]
        if is_new:
            metrics.decided.append(first.experiment)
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

    async def reward(self, body: bytes) -> bytes:
        return await _counted(self._rewarder.reward(parse(RewardRequest, body)))

    async def activate(self, body: bytes) -> bytes:
        return to_json({"status": await self._rewarder.activate(parse(ActivateRequest, body))})

    async def choose_batch(self, body: bytes) -> bytes:
        async with self._batches:
            return _results(await _each(self.choose, split_batch(body)))

    async def reward_batch(self, body: bytes) -> bytes:
        async def parsed(one: bytes) -> RewardRequest:
            return parse(RewardRequest, one)

        async with self._batches:
            items = await _each(parsed, split_batch(body))
            valid = [item for item in items if isinstance(item, RewardRequest)]
            done = iter(await _each(_counted, await self._rewarder.in_order(valid)))
            return _results(
                [item if isinstance(item, RequestError) else next(done) for item in items]
            )


async def _counted(rewarding: Awaitable[Status]) -> bytes:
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


async def _each(do: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Each item's result or RequestError. Other callers get their turns in between."""
    tasks: list[asyncio.Task[Any]] = []
    create_task, at_once = asyncio.get_running_loop().create_task, _FEWEST_AT_ONCE
    while some := items[len(tasks) : len(tasks) + at_once]:
        started = perf_counter()
        tasks += map(create_task, map(do, some))
        await asyncio.sleep(0)
        fitting = int(len(some) * _TURN_S / (perf_counter() - started))
        at_once = max(min(fitting, 4 * at_once, _MOST_AT_ONCE), _FEWEST_AT_ONCE)
    results = []
    for task in tasks:
        try:
            results.append(await task)
        except RequestError as error:
            results.append(error)
    return results


def _results(results: Sequence[bytes | RequestError]) -> bytes:
    bodies = [one if isinstance(one, bytes) else refusal_in_batch(one) for one in results]
    return b'{"results":[%b]}' % b",".join(bodies)
