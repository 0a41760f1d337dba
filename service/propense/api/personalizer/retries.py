"""Knows a retried reward again, where its client sends no id with it.

Two alike rewards for one event are usually two. But after a 503 the next is taken for the retry,
and gets the id of the first, which Redis may have stored without saying so.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from propense.domain.errors import StoreUnavailableError
from propense.domain.events import mark_of
from propense.store.decisions.unconfirmed import LIFE_S, note_unconfirmed, take_unconfirmed
from propense.store.redis.link import Link

_PAUSE_S = 0.2
_MOST_WAITING = 1_000


class Retries:
    """One worker's part. It passes the id on through Redis, as another may get the retry."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._waiting: dict[tuple[str, str], str] = {}  # for Redis to answer again
        self._writer: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def request_id(self, loop: str, event_id: str, body: bytes) -> AsyncIterator[str]:
        """The id under which to store a reward within this block."""
        reward = loop, mark_of(event_id, body.hex()).hex()
        earlier = self._waiting.pop(reward, None) or await take_unconfirmed(self._link, *reward)
        id = earlier or secrets.token_hex(8)
        try:
            yield id
        except StoreUnavailableError:
            if len(self._waiting) < _MOST_WAITING:
                self._waiting[reward] = id
            if self._writer is None or self._writer.done():
                self._writer = asyncio.create_task(self._write_until_idle())
            raise

    async def _write_until_idle(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LIFE_S):
                while self._waiting:
                    await asyncio.sleep(_PAUSE_S)
                    with suppress(StoreUnavailableError):
                        await note_unconfirmed(self._link, noted := dict(self._waiting))
                        self._waiting = dict(self._waiting.items() - noted.items())
        self._waiting.clear()
