"""Has the private Redis rewrite its files after an erasure, as they keep every earlier write."""

import logging
import time

from propense.store import keys
from propense.store.checks import read_infos
from propense.store.redis.link import Link

logger = logging.getLogger(__name__)

# Erasures may come one after another. Rewriting then takes at most about a tenth of the time.
_REST_PER_SECOND_WORKED = 10


class Rewrites:
    """Redis holds the need for a rewrite until one has succeeded, so no crash can lose it."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._started_in: str | None = None  # the server's run, while a rewrite is under way
        self._rests_until = 0.0

    async def advance(self) -> None:
        link = self._link
        if not await link.one(("EXISTS", keys.ERASED, keys.REWRITING)):
            return
        [info] = (await read_infos(link)).values()
        if "1" in (info["aof_rewrite_in_progress"], info["aof_rewrite_scheduled"]):
            return
        started_in, self._started_in = self._started_in, None
        if started_in == info["run_id"] and info["aof_last_bgrewrite_status"] == "ok":
            await link.one(("DEL", keys.REWRITING))
            worked_s = int(info["aof_last_rewrite_time_sec"])
            self._rests_until = time.monotonic() + _REST_PER_SECOND_WORKED * worked_s
            return
        if started_in:
            logger.error("Redis did not rewrite its files, which still hold erased units")
        if time.monotonic() >= self._rests_until:
            if await link.one(("EXISTS", keys.ERASED)):
                await link.one(("RENAME", keys.ERASED, keys.REWRITING))
            [reply] = (await link.on_each_primary(("BGREWRITEAOF",))).values()
            self._started_in = None if isinstance(reply, Exception) else info["run_id"]
