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

from propense.store.redis.topology import FailoverRisk

logger = logging.getLogger(__name__)

WaitReplicas = int | Literal["auto"]

CONFIRM_WITHIN_MS = 1000
# How long writes are refused while no replica at all confirms them.
PATIENCE_S = {
    FailoverRisk.NO_REPLICA_ALIVE: 0.0,
    FailoverRisk.REPLICA_ALIVE: 10.0,
    FailoverRisk.UNKNOWN: 10.0,
    FailoverRisk.CUT_OFF: 60.0,
}
_MAY_BE_PROMOTED = FailoverRisk.REPLICA_ALIVE, FailoverRisk.CUT_OFF
_SURVEY_PAUSE_S, _SURVEY_GOOD_FOR_S = 1.0, 3.0
_MISSED_FOR_S = 3600  # After that, a replica that has gone is taken to have been removed.
_WARNING_PAUSE_S = 60


@dataclass
class _Primary:
    """What is known of one primary's replicas."""

    wanted: int = 0
    usual: int = 0  # how many it should have
    usual_at: float = 0.0  # when it last had them
    short_since: float | None = None  # since when too few have confirmed
    short_at: float = 0.0  # when that was last seen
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
        failover_risk: Callable[[str], Awaitable[FailoverRisk]],
    ) -> None:
        self._fixed = None if setting == "auto" else setting
        self._ask, self._risk_of = ask, failover_risk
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
            if not _is_refusal(reply):  # as when the primary is demoted during the wait
                return False
            primary.refuses_wait, reply = True, 0
        elif reply < wanted and not await self._has_waited_enough(address, primary, reply):
            return False
        primary.short_since = None
        if reply < wanted:
            primary.wanted, primary.offset = min(primary.wanted, reply), math.inf
            _report(address, primary)
        return True

    async def _has_waited_enough(self, address: str, primary: _Primary, confirmed: int) -> bool:
        now = primary.short_at = time.monotonic()
        since = primary.short_since = primary.short_since or now - CONFIRM_WITHIN_MS / 1000
        risk = await self._risk_of(address)
        # A failover promotes the replica that is furthest ahead, if those who decide can reach it.
        return (confirmed > 0 and risk != FailoverRisk.CUT_OFF) or now - since >= PATIENCE_S[risk]

    async def _survey(self, address: str, primary: _Primary) -> None:
        with suppress(exceptions.RedisError, OSError):  # The write will meet the same fault.
            async with asyncio.timeout(_SURVEY_GOOD_FOR_S):
                known, keeping_up, lags_s = await self._count(address, primary)
                if primary.surveyed_at == -math.inf:
                    # A replica that failed just before this process started is waited for too.
                    keeping_up = len(lags_s)
                    if not known and await self._risk_of(address) in _MAY_BE_PROMOTED:
                        known = keeping_up = 1
            now = primary.surveyed_at = time.monotonic()
            if primary.short_since and lags_s and now > primary.short_at + _SURVEY_GOOD_FOR_S:
                # Nothing has been written for a while, in which the replicas may have been back.
                primary.short_since = max(primary.short_since, now - max(lags_s))
            if keeping_up > primary.wanted and not primary.refuses_wait:
                primary.wanted, primary.short_since = keeping_up, None
            if known >= primary.usual or now > primary.usual_at + _MISSED_FOR_S:
                primary.usual, primary.usual_at = known, now
            _report(address, primary)

    async def _count(self, address: str, primary: _Primary) -> tuple[int, int, list[int]]:
        """How many are connected, how many keep up, and each online one's lag."""
        try:
            text = (await self._ask(address, "INFO", "replication")).decode()
        except exceptions.ResponseError:
            primary.refuses_info = True
            with suppress(exceptions.ResponseError):
                count = await self._ask(address, "WAIT", primary.wanted + 1, 100)
                return count, count, [0] * count
            return 0, 0, []
        info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
        replicas = [
            dict(part.partition("=")[::2] for part in value.split(","))
            for name, value in info.items()
            if name.removeprefix("slave").isdigit()
        ]
        earlier, primary.offset = primary.offset, int(info.get("master_repl_offset", 0))
        online = [one for one in replicas if one.get("state") == "online"]
        lags_s = [int(one.get("lag", 0)) for one in online]
        keeping_up = sum(
            lag_s <= 1 and int(one.get("offset", 0)) >= min(earlier, primary.offset)
            for one, lag_s in zip(online, lags_s, strict=True)
        )
        return len(replicas), keeping_up, lags_s

    def close(self) -> None:
        for primary in self._primaries.values():
            if primary.survey:
                primary.survey.cancel()


def _is_refusal(error: Exception) -> bool:
    """Whether a server will never run the command, as some managed ones do not."""
    phrases = "unknown command", "not allowed", "not supported", "disabled"
    is_forbidden = isinstance(error, exceptions.NoPermissionError)
    return is_forbidden or any(phrase in str(error).lower() for phrase in phrases)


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
