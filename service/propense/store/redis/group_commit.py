"""Group commit: what arrives while a write is in flight goes into the next one together.

The queue is bounded by the number of requests that a worker holds (limits.IN_FLIGHT).
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from propense.domain.errors import StoreUnavailableError
from propense.store.redis.link import DEADLINE_S, Link
from propense.store.redis.script import Run, SharedScript

# Redis serves nobody else while a script runs, and a command can have only so many keys.
_MOST_WRITES, _MOST_RUNS = 512, 64

# Writes of one group are sent together. A group is (script, make_run, experiment, *more), and
# `make_run(experiment, *more, writes)` gives the script's keys and arguments. The script replies
# with an entry for each write.
Group = tuple[SharedScript, Callable[..., Run], str, *tuple[Any, ...]]

_Futures = tuple["asyncio.Future[Any]", ...]
_Waiting = dict[Group, list[tuple[object, "asyncio.Future[Any]"]]]


class GroupCommit:
    """A queue of writes for each shard. There is no timer, so a lone request waits for nothing.

    One that is not `durable` is for reads, which need not wait for replicas.
    """

    def __init__(
        self, link: Link, on_batch: Callable[[int], None] = lambda size: None, durable: bool = True
    ) -> None:
        self._link = link
        self._lanes: dict[str, _Lane] = defaultdict(lambda: _Lane(link, on_batch, durable))

    def submit(self, group: Group, write: object) -> "asyncio.Future[Any]":
        """A future that has the write's reply, or StoreUnavailableError, within DEADLINE_S."""
        return self._lanes[self._link.lane_of(group[2])].submit(group, write)


class _ScriptCall(NamedTuple):
    """Runs of one script, each with those who wait for its replies."""

    script: SharedScript
    runs: list[Run]
    waiting: list[_Futures]


class _Lane:
    """One shard's waiting writes, and the task that sends them."""

    def __init__(self, link: Link, on_batch: Callable[[int], None], durable: bool) -> None:
        self._link, self._durable = link, durable
        self._on_batch = on_batch
        self._loop = asyncio.get_running_loop()
        self._waiting: _Waiting = defaultdict(list)
        self._deadline = 0.0
        self._writer: asyncio.Task[None] | None = None

    def submit(self, group: Group, write: object) -> "asyncio.Future[Any]":
        if not self._waiting:
            self._deadline = self._loop.time() + DEADLINE_S
        future = self._loop.create_future()
        self._waiting[group].append((write, future))
        if self._writer is None:
            self._writer = self._loop.create_task(self._write_until_idle())
        return future

    async def _write_until_idle(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, defaultdict(list)
                self._on_batch(sum(map(len, batch.values())))
                await self._write(batch, self._deadline)
        finally:
            self._writer = None

    async def _write(self, batch: _Waiting, deadline: float) -> None:
        calls = _calls(batch, most_runs=1 if self._link.is_cluster else _MOST_RUNS)
        commands = [call.script.for_each(call.runs) for call in calls]
        answers = await self._link.each(commands, deadline - self._loop.time(), self._durable)
        for call, answer in zip(calls, answers, strict=True):
            for place, futures in enumerate(call.waiting):
                _settle(futures, answer if isinstance(answer, Exception) else answer[place])


def _calls(batch: _Waiting, most_runs: int) -> list[_ScriptCall]:
    """The writes in as few calls as the limits allow."""
    calls = []
    filling: dict[SharedScript, tuple[_ScriptCall, int]] = {}
    for (script, make_run, *arguments), entries in batch.items():
        for start in range(0, len(entries), _MOST_WRITES):
            writes, futures = zip(*entries[start : start + _MOST_WRITES], strict=True)
            call, count = filling.get(script, (None, 0))
            if call is None or len(call.runs) == most_runs or count + len(writes) > _MOST_WRITES:
                call, count = _ScriptCall(script, [], []), 0
                calls.append(call)
            call.runs.append(make_run(*arguments, writes))
            call.waiting.append(futures)
            filling[script] = call, count + len(writes)
    return calls


def _settle(futures: _Futures, replies: list[Any] | Exception) -> None:
    for place, future in enumerate(futures):
        if future.cancelled():
            continue
        if isinstance(replies, Exception):
            future.set_exception(StoreUnavailableError(str(replies)))
        else:
            future.set_result(replies[place])
