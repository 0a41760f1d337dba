"""Counts the deciding requests that were refused, which an app with a fallback may never notice."""

import asyncio
import re

from propense.api import metrics
from propense.domain.callers import Caller
from propense.domain.errors import RequestError, UnavailableError
from propense.domain.names import NAME_PATTERN, is_name
from propense.store.experiments.refusals import Refused, add_refusals
from propense.store.redis.link import Link

_PAUSE_S = 0.1
_MOST_WAITING = 1_000
# The body may be the very thing that could not be parsed.
_NAMED = re.compile(
    rf'"experiment"\s*:\s*"({NAME_PATTERN})"|"decision_id"\s*:\s*"({NAME_PATTERN})\.00'.encode()
)


class RefusalCounts:
    """One worker's refusals. They go to Redis for the status, and then into the metrics."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._waiting: dict[tuple[str, str], Refused] = {}
        self._writer: asyncio.Task[None] | None = None

    def note(self, error: RequestError, about: str | bytes, caller: Caller) -> None:
        """`about` is an experiment, or a body that may name one."""
        if isinstance(error, UnavailableError):
            return
        if isinstance(about, bytes):
            match = _NAMED.search(about)
            about = (match[1] or match[2]).decode() if match else ""
        if not (is_name(about) and caller.reaches(about)) or len(self._waiting) >= _MOST_WAITING:
            metrics.REFUSALS.labels("", error.code).inc()
            return
        earlier = self._waiting.get((about, error.code))
        count = earlier.requests + 1 if earlier else 1
        self._waiting[about, error.code] = Refused(error.code, count, str(error))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_until_idle())

    async def _write_until_idle(self) -> None:
        while self._waiting:
            batch, self._waiting = [(name, one) for (name, _), one in self._waiting.items()], {}
            known = await add_refusals(self._link, batch)
            for (name, one), exists in zip(batch, known, strict=True):
                metrics.REFUSALS.labels(name if exists else "", one.code).inc(one.requests)
            await asyncio.sleep(_PAUSE_S)
