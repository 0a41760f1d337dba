"""Whether a Redis is fit to hold our state, and how it is doing."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import add

from propense.domain.errors import SetupError, StoreUnavailableError
from propense.store import keys
from propense.store.archiving.closed import archive_lags
from propense.store.experiments.reading import all_names
from propense.store.redis.link import Link
from propense.store.redis.memory import conditions
from propense.store.redis.script import Command, Script

STATE_FORMAT = 3
# Stands for the format during an upgrade. It is no number, so that no release starts on it.
UPGRADING = b"upgrading to %d" % STATE_FORMAT
logger = logging.getLogger(__name__)

_PROBE = Script("probe")
_REFUSAL = "refusal"


class NoRedisError(SetupError):
    """Redis could not be reached at the start, which may pass."""


def probes(link: Link) -> list[Command]:
    """A command for each primary that changes nothing, but is treated as a write."""
    return [_PROBE([key]) for key in link.primaries().values()]


async def check_writable(link: Link) -> None:
    """Raises StoreUnavailableError if Redis is down, read-only or waiting for its replicas.

    A full one passes, as it still takes rewards. So does one working shard, since taking every
    worker out of service would only spread the fault.
    """
    replies = await link.each(probes(link), durable=True)
    if all(isinstance(reply, StoreUnavailableError) for reply in replies):
        raise replies[0]


async def check_server(link: Link) -> bool:
    """Refuses a server that is too old, may evict, or holds a newer format.

    Returns whether it holds the present format, as an empty one does.
    """
    try:
        found = await link.one(("GET", keys.FORMAT))
        # Managed services disable CONFIG, but INFO has the same facts.
        for info in (await read_infos(link)).values():
            _check_settings(info)
        if found is None:
            await link.one(("SETNX", keys.FORMAT, STATE_FORMAT))
            found = await link.one(("GET", keys.FORMAT))
    except StoreUnavailableError as error:
        raise NoRedisError(f"{error}; check --redis-url, and that the server is running") from None
    if found != UPGRADING and not (found.isdigit() and 0 < int(found) <= STATE_FORMAT):
        raise SetupError(
            f"this Redis holds Propense state in format {found.decode(errors='replace')}, and "
            f"this version reads formats up to {STATE_FORMAT}; upgrade Propense"
        )
    return bool(found == b"%d" % STATE_FORMAT)


async def require_present_format(link: Link) -> None:
    """As `check_server`, but also refuses a Redis that an earlier release may still be using."""
    if not await check_server(link):
        raise SetupError(
            "this Redis holds the state of an earlier release, or its upgrade was interrupted. "
            "Stop every process of that release, run `propense upgrade --redis-url URL`, and "
            "start again"
        )


def _check_settings(info: dict[str, str]) -> None:
    if int((version := info.get("redis_version", "7")).split(".")[0]) < 7:
        raise SetupError(f"this Redis is version {version}; Propense needs 7.0 or later")
    policy = info.get("maxmemory_policy")
    if policy is None:
        logger.warning(
            "Redis does not tell its maxmemory-policy (%s); make sure that it is noeviction",
            info.get(_REFUSAL, "INFO leaves it out"),
        )
    elif policy != "noeviction":
        raise SetupError(
            f"this Redis has maxmemory-policy {policy}, so it may evict decisions when it is "
            "full; set maxmemory-policy to noeviction"
        )
    if info.get("aof_enabled") == "0":
        logger.warning("Redis has appendonly off, so a restart of it loses acknowledged decisions")


@dataclass(frozen=True)
class StoreHealth:
    """The gauges of /metrics, by experiment or by primary."""

    is_writable: bool
    archive_lag_seconds: Mapping[str, float]
    learner_backlog: Mapping[str, float]
    redis_used_bytes: Mapping[str, float]
    redis_max_bytes: Mapping[str, float]
    redis_replicas_missing: Mapping[str, float]


async def read_health(link: Link) -> StoreHealth:
    lags = await archive_lags(link, await all_names(link))
    lags = {name: max(lag, 0.0) for name, lag in lags.items()}
    contextual = await all_names(link, keys.CONTEXTUAL)
    queues = (key(name) for name in contextual for key in (keys.backlog, keys.recalls))
    lengths = await link.all([("LLEN", queue) for queue in queues])
    backlogs = list(map(add, lengths[::2], lengths[1::2]))
    infos = await read_infos(link)
    used, most = (
        {server or "local": float(info.get(field, 0)) for server, info in infos.items()}
        for field in ("used_memory", "maxmemory")
    )
    is_writable = False
    with suppress(StoreUnavailableError):
        await check_writable(link)
        is_writable = True
    found = await conditions(link)
    short = {server or "local": float(one.is_short_of_replicas) for server, one in found.items()}
    backlog = dict(zip(contextual, backlogs, strict=True))
    return StoreHealth(is_writable, lags, backlog, used, most, short)


async def read_infos(link: Link) -> dict[str, dict[str, str]]:
    infos = {}
    for server, reply in (await link.on_each_primary(("INFO",))).items():
        lines = reply.decode(errors="replace").splitlines() if isinstance(reply, bytes) else []
        infos[server] = dict(line.split(":", 1) for line in lines if ":" in line)
        if isinstance(reply, Exception):
            infos[server][_REFUSAL] = f"it refuses INFO: {reply}"
    return infos
