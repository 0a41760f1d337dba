"""Group commit: what arrives while a write is in flight goes into the next one together.

The queue is bounded by the number of requests that a worker holds (limits.IN_FLIGHT).
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from propense.domain.errors import StoreUnavailableError
from propense.store.link import DEADLINE_S, Link
from propense.store.writes import Operation

# Redis serves nobody else while a script runs.
_MAX_PER_COMMAND = 512

_Waiting = list[tuple[Operation, "asyncio.Future[Any]"]]


class GroupCommit:
    """There is no timer, so a lone request waits for nothing. Each shard has a queue of its own."""

    def __init__(self, link: Link, on_batch: Callable[[int], None]) -> None:
        self._link = link
        self._lanes: dict[str, _Lane] = defaultdict(lambda: _Lane(link, on_batch))

    def submit(self, operation: Operation) -> "asyncio.Future[Any]":
        """The future has the operation's reply, or StoreUnavailableError, within DEADLINE_S."""
        return self._lanes[self._link.lane_of(operation.experiment)].submit(operation)


class _Lane:
    def __init__(self, link: Link, on_batch: Callable[[int], None]) -> None:
        self._link = link
        self._on_batch = on_batch
        self._loop = asyncio.get_running_loop()
        self._waiting: _Waiting = []
        self._deadline = 0.0
        self._writer: asyncio.Task[None] | None = None

    def submit(self, operation: Operation) -> "asyncio.Future[Any]":
        if not self._waiting:
            self._deadline = self._loop.time() + DEADLINE_S
        future = self._loop.create_future()
        self._waiting.append((operation, future))
        if self._writer is None:
            self._writer = self._loop.create_task(self._write_until_idle())
        return future

    async def _write_until_idle(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                self._on_batch(len(batch))
                await self._write(batch, self._deadline)
        finally:
            self._writer = None

    async def _write(self, batch: _Waiting, deadline: float) -> None:
        groups: dict[Hashable, _Waiting] = defaultdict(list)
        for entry in batch:
            groups[entry[0].group].append(entry)
        chunks = [
            group[start : start + _MAX_PER_COMMAND]
            for group in groups.values()
            for start in range(0, len(group), _MAX_PER_COMMAND)
        ]
        commands = [chunk[0][0].command([operation for operation, _ in chunk]) for chunk in chunks]
        answers = await self._link.each(commands, deadline - self._loop.time(), durable=True)
        for chunk, replies in zip(chunks, answers, strict=True):
            for position, (_, future) in enumerate(chunk):
                if future.cancelled():
                    continue
                if isinstance(replies, StoreUnavailableError):
                    future.set_exception(StoreUnavailableError(*replies.args))
                else:
                    future.set_result(replies[position])
