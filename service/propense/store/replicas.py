"""How many replicas must confirm a write before it is acknowledged.

Under `auto` that is all those that are keeping up with their primary. One that stops confirming is
soon given up, so that it cannot take the service down, and is waited for again once it has caught
up. The last one is given up more slowly, because its silence may mean that a failover is near.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from redis import exceptions

from propense.store.topology import Standing

logger = logging.getLogger(__name__)

WaitReplicas = int | Literal["auto"]

CONFIRM_WITHIN_MS = 1000
# How long writes are refused while no replica at all confirms them.
PATIENCE_S = {
    Standing.NO_REPLICA_ALIVE: 0.0,
    Standing.REPLICA_ALIVE: 10.0,
    Standing.UNKNOWN: 10.0,
    Standing.CUT_OFF: 60.0,
}
_SURVEY_PAUSE_S, _SURVEY_GOOD_FOR_S = 1.0, 3.0
_MISSED_FOR_S = 3600  # After that, a replica that has gone is taken to have been removed.
_WARNING_PAUSE_S = 60


@dataclass
class _Primary:
    """What is known of one primary's replicas."""

    wanted: int = 0
    usual: int = 0  # how many it should have
    usual_at: float = 0.0  # when it last had them
    silent_since: float | None = None  # since when none has confirmed
    offset: float = 0  # that a replica must have reached to be keeping up, or else the present one
    surveyed_at: float = -math.inf
    survey: "asyncio.Task[None] | None" = None
    refuses_info: bool = False
    refuses_wait: bool = False
    warned_at: float | None = None


class Replicas:
    """`ask(address, *command)` returns that server's reply, or raises its error."""

    def __init__(
        self,
        setting: WaitReplicas,
        ask: Callable[..., Awaitable[Any]],
        standing: Callable[[str], Awaitable[Standing]],
    ) -> None:
        self._fixed = None if setting == "auto" else setting
        self._ask, self._standing = ask, standing
        self._primaries: defaultdict[str, _Primary] = defaultdict(_Primary)

    async def wanted(self, address: str) -> tuple[int, bool]:
        """How many to wait for, and whether that is fewer than this primary should have."""
        if self._fixed is not None:
            return self._fixed, False
        primary = self._primaries[address]
        if (age := time.monotonic() - primary.surveyed_at) > _SURVEY_PAUSE_S:
            if primary.survey is None or primary.survey.done():
                primary.survey = asyncio.create_task(self._survey(address, primary))
            # Without INFO a survey is slow, so a write does not wait for any but the first.
            if age > _SURVEY_GOOD_FOR_S and not primary.refuses_info:
                await asyncio.wait([primary.survey])
        return primary.wanted, primary.wanted < primary.usual

    async def are_enough(self, address: str, wanted: int, reply: int | Exception) -> bool:
        """Whether a write may be acknowledged, given WAIT's reply."""
        if self._fixed is not None:
            return isinstance(reply, int) and reply >= wanted
        primary = self._primaries[address]
        if isinstance(reply, Exception):
            primary.refuses_wait, reply = True, 0
        elif reply:
            primary.silent_since = None
        elif not await self._has_waited_enough(address, primary):
            return False
        # Where some have the write, a failover promotes one of those, as the furthest ahead.
        if reply < wanted:
            primary.wanted, primary.offset = min(primary.wanted, reply), math.inf
            _report(address, primary)
        return True

    async def _has_waited_enough(self, address: str, primary: _Primary) -> bool:
        now = time.monotonic()
        since = primary.silent_since = primary.silent_since or now - CONFIRM_WITHIN_MS / 1000
        return now - since >= PATIENCE_S[await self._standing(address)]

    async def _survey(self, address: str, primary: _Primary) -> None:
        with suppress(exceptions.RedisError, OSError):  # The write will meet the same fault.
            async with asyncio.timeout(_SURVEY_GOOD_FOR_S):
                known, keeping_up = await self._count(address, primary)
                if primary.surveyed_at == -math.inf and not known:
                    # Sentinel or the Cluster may know of one that has only just lost its link.
                    known = keeping_up = await self._standing(address) == Standing.REPLICA_ALIVE
            now = primary.surveyed_at = time.monotonic()
            if keeping_up > primary.wanted and not primary.refuses_wait:
                primary.wanted, primary.silent_since = int(keeping_up), None
            if known >= primary.usual or now > primary.usual_at + _MISSED_FOR_S:
                primary.usual, primary.usual_at = int(known), now
            _report(address, primary)

    async def _count(self, address: str, primary: _Primary) -> tuple[int, int]:
        """The replicas that are connected, and those of them that are keeping up."""
        try:
            text = (await self._ask(address, "INFO", "replication")).decode()
        except exceptions.ResponseError:
            primary.refuses_info = True
            with suppress(exceptions.ResponseError):
                count = await self._ask(address, "WAIT", primary.wanted + 1, 100)
                return count, count
            return 0, 0
        info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
        replicas = [
            dict(part.partition("=")[::2] for part in value.split(","))
            for name, value in info.items()
            if name.removeprefix("slave").isdigit()
        ]
        earlier, primary.offset = primary.offset, int(info.get("master_repl_offset", 0))
        return len(replicas), sum(
            one.get("state") == "online"
            and int(one.get("lag", 0)) <= 1
            and int(one.get("offset", 0)) >= min(earlier, primary.offset)
            for one in replicas
        )

    def close(self) -> None:
        for primary in self._primaries.values():
            if primary.survey:
                primary.survey.cancel()


def _report(address: str, primary: _Primary) -> None:
    now, server = time.monotonic(), f"Redis at {address}" if address else "Redis"
    if primary.wanted >= primary.usual:
        if primary.warned_at is not None:
            logger.warning("writes to %s wait for all of its replicas again", server)
        primary.warned_at = None
    elif primary.warned_at is None or now > primary.warned_at + _WARNING_PAUSE_S:
        primary.warned_at = now
        logger.error(
            "only %d of the %d replicas of %s confirm writes, so a failover may lose some: %s",
            primary.wanted,
            primary.usual,
            server,
            "it refuses WAIT" if primary.refuses_wait else "the rest are down or catching up",
        )
