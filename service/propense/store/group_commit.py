"""Group commit: what arrives while a write is in flight goes into the next one together."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from propense.errors import StoreUnavailableError
from propense.store.link import DEADLINE_S, Link
from propense.store.writes import Operation

MAX_WAITING = 8_192
MAX_WAITING_BYTES = 64 * 1024 * 1024
# Redis serves nobody else while a script runs.
_MAX_PER_COMMAND = 512

_Waiting = list[tuple[Operation, "asyncio.Future[Any]"]]


class GroupCommit:
    """There is no timer, so a lone request waits for nothing."""

    def __init__(self, link: Link, on_batch: Callable[[int], None]) -> None:
        self._link = link
        self._on_batch = on_batch
        self._loop = asyncio.get_running_loop()
        self._waiting: _Waiting = []
        self._waiting_bytes = 0
        self._deadline = 0.0
        self._writer: asyncio.Task[None] | None = None

    def submit(self, operation: Operation) -> "asyncio.Future[Any]":
        """The future has the operation's reply, or StoreUnavailableError, within DEADLINE_S."""
        if not self._waiting:
            self._deadline = self._loop.time() + DEADLINE_S
        elif len(self._waiting) >= MAX_WAITING or self._waiting_bytes >= MAX_WAITING_BYTES:
            raise StoreUnavailableError("too many writes are waiting for Redis")
        future = self._loop.create_future()
        self._waiting.append((operation, future))
        self._waiting_bytes += operation.size
        if self._writer is None:
            self._writer = self._loop.create_task(self._write_until_idle())
        return future

    async def _write_until_idle(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting, self._waiting_bytes = self._waiting, [], 0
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
        for chunk, replies in zip(chunks, await self._link.each(commands, deadline), strict=True):
            for position, (_, future) in enumerate(chunk):
                if future.cancelled():
                    continue
                if isinstance(replies, StoreUnavailableError):
                    future.set_exception(StoreUnavailableError(*replies.args))
                else:
                    future.set_result(replies[position])
