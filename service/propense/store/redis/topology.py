"""Finds the primaries: the only server, the one that Sentinel names, or a cluster's shards.

redis-py's own discovery does not fit. Its Sentinel client refuses a working primary that the
Sentinels cannot reach, and its cluster client refuses a server that is not a cluster.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from redis import exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from propense.store.redis.url import RedisUrl

_ASK_WITHIN_S = 0.5
# A primary that was demoted may still answer, so Sentinel is asked again even when all seems well.
_SENTINEL_PAUSE_S = 1.0
_HEARD_WITHIN_MS = 2_500  # A Sentinel pings each server once a second.


class FailoverRisk(Enum):
    """What Sentinel or the Cluster says of a primary, as to whether it could be failed over."""

    NO_REPLICA_ALIVE = auto()
    REPLICA_ALIVE = auto()
    CUT_OFF = auto()  # from the Sentinels or the other shards, which may be about to replace it
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Routes:
    """Where keys live. Outside a cluster, `slots` is empty and `primary` has them all."""

    primary: str
    slots: list[str]  # the address of each slot's primary
    good_for_s: float = math.inf  # unless a command fails
    is_cluster: bool = False  # or may be one

    def moved(self, slot: int, address: str) -> "Routes":
        """Takes in a redirection. Where CLUSTER SLOTS is forbidden, all routes are learned so."""
        slots = self.slots or [self.primary] * REDIS_CLUSTER_HASH_SLOTS
        slots[slot] = address
        return Routes(self.primary, slots, self.good_for_s, is_cluster=True)


class Discovery:
    """Asks the servers of a URL for the routes.

    `ask(address, *command)` returns that server's reply, or raises its error.
    """

    def __init__(self, url: RedisUrl, ask: Callable[..., Awaitable[Any]]) -> None:
        self._seeds = list(url.seeds)
        self._primary_name = url.primary_name
        self._ask = ask

    async def routes(self, known: Routes) -> Routes:
        """The routes according to the first seed, or else known shard, that answers.

        If none does, raises the last one's RedisError or OSError.
        """
        *others, last = dict.fromkeys([*self._seeds, *sorted(set(known.slots))])
        for address in others:
            try:
                async with asyncio.timeout(_ASK_WITHIN_S):
                    return await self._according_to(address, known)
            except (exceptions.RedisError, OSError):
                # Next time, those that did not answer are asked last.
                self._seeds.sort(key=lambda seed: seed == address)
        return await self._according_to(last, known)

    async def _according_to(self, address: str, known: Routes) -> Routes:
        if name := self._primary_name:
            primary = await self._ask(address, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
            if primary is None:
                raise exceptions.ConnectionError(f"Sentinel knows no primary named {name!r}")
            return Routes(address_of(primary[0].decode(), int(primary[1])), [], _SENTINEL_PAUSE_S)
        try:
            ranges = await self._ask(address, "CLUSTER", "SLOTS")
        except exceptions.ResponseError as error:
            # Unless it says that it is no cluster, it may be a shard that is forbidden to answer.
            return Routes(address, known.slots, is_cluster="support disabled" not in str(error))
        return Routes(address, _slots(ranges, address), is_cluster=True)

    async def failover_risk(self, primary: str) -> FailoverRisk:
        with suppress(exceptions.RedisError, OSError):
            async with asyncio.timeout(_ASK_WITHIN_S):
                if self._primary_name:
                    return await self._risk_with_sentinel()
                return _risk_in_cluster((await self._ask(primary, "CLUSTER", "NODES")).decode())
        return FailoverRisk.UNKNOWN

    async def _risk_with_sentinel(self) -> FailoverRisk:
        primary, others, replicas = [
            await self._ask(self._seeds[0], "SENTINEL", which, self._primary_name)
            for which in ("MASTER", "SENTINELS", "REPLICAS")
        ]
        is_in_majority = 2 * (1 + sum(map(_is_heard, others))) > 1 + len(others)
        if replicas and not (_is_heard(primary) and is_in_majority):
            return FailoverRisk.CUT_OFF
        is_any_alive = any(map(_is_heard, replicas))
        return FailoverRisk.REPLICA_ALIVE if is_any_alive else FailoverRisk.NO_REPLICA_ALIVE


def _is_heard(described: list[bytes]) -> bool:
    """Whether a Sentinel is in touch with a server that it has described."""
    fields = dict(zip(described[::2], described[1::2], strict=True))
    is_linked = b"disconnected" not in fields[b"flags"]
    return is_linked and int(fields[b"last-ok-ping-reply"]) < _HEARD_WITHIN_MS


def _risk_in_cluster(listing: str) -> FailoverRisk:
    """From a primary's own reply to CLUSTER NODES."""
    voters, followed, alive, own_id = [], set(), set(), ""
    for node, _, flags, follows, ping_sent, _, _, link, *slots in map(
        str.split, listing.splitlines()
    ):
        own_id = node if "myself" in flags else own_id
        followed.add(follows)
        if "master" in flags and slots:
            voters.append(link == "connected" and ping_sent == "0")  # No ping awaits its answer.
        elif link == "connected" and "fail" not in flags:
            alive.add(follows)
    if own_id in followed and 2 * sum(voters) <= len(voters):
        return FailoverRisk.CUT_OFF
    return FailoverRisk.REPLICA_ALIVE if own_id in alive else FailoverRisk.NO_REPLICA_ALIVE


def _slots(ranges: list[Any], asked: str) -> list[str]:
    """Each slot's primary, from the reply that the node at `asked` gave to CLUSTER SLOTS."""
    slots = [asked] * REDIS_CLUSTER_HASH_SLOTS
    for first, last, (host, port, *_), *_ in ranges:
        owner = address_of(host.decode(), port) if host else f"{asked.rpartition(':')[0]}:{port}"
        slots[first : last + 1] = [owner] * (last + 1 - first)
    return slots


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
