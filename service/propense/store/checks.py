"""Is this Redis fit to hold our state?"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from propense.domain.errors import SetupError, StoreUnavailableError
from propense.store import keys
from propense.store.closed import archive_lags
from propense.store.experiments import all_names
from propense.store.link import Link, Script
from propense.store.state_format import STATE_FORMAT, read_format

logger = logging.getLogger(__name__)

_PROBE = Script("probe")


async def check_writable(link: Link) -> None:
    """Raises StoreUnavailableError if Redis is down, full, read-only or short of replicas.

    One working shard is enough: taking every worker out of service would only spread the fault.
    """
    probes = [_PROBE([key]) for key in link.primaries().values()]
    replies = await link.each(probes, durable=True)
    if all(isinstance(reply, StoreUnavailableError) for reply in replies):
        raise replies[0]


async def check_server(link: Link) -> int:
    """Refuses a server that is too old, may evict, or holds a newer format. Returns its format."""
    try:
        found = await link.one(("GET", keys.FORMAT))
        # Managed services disable CONFIG, but INFO has the same facts.
        for info in (await _infos(link)).values():
            _check_settings(info)
        if found is None:
            await link.one(("SETNX", keys.FORMAT, STATE_FORMAT))
        return await read_format(link)
    except StoreUnavailableError as error:
        raise SetupError(f"{error}; check --redis-url, and that the server is running") from None


def _check_settings(info: dict[str, str]) -> None:
    if int((version := info.get("redis_version", "7")).split(".")[0]) < 7:
        raise SetupError(f"this Redis is version {version}; Propense needs 7.0 or later")
    policy = info.get("maxmemory_policy")
    if policy is None:
        logger.warning("Redis does not tell its maxmemory-policy; make sure that it is noeviction")
    elif policy != "noeviction":
        raise SetupError(
            f"this Redis has maxmemory-policy {policy}, so it may evict decisions when it is "
            "full; set maxmemory-policy to noeviction"
        )
    if info.get("aof_enabled") == "0":
        logger.warning("Redis has appendonly off, so a restart of it loses acknowledged decisions")


@dataclass(frozen=True)
class StoreHealth:
    # By experiment.
    archive_lags: Mapping[str, float]
    backlogs: Mapping[str, float]
    # By primary.
    used_bytes: Mapping[str, float]
    max_bytes: Mapping[str, float]


async def read_health(link: Link) -> StoreHealth:
    lags = await archive_lags(link, await all_names(link))
    contextual = await all_names(link, keys.CONTEXTUAL)
    backlogs = await link.all([("LLEN", keys.backlog(name)) for name in contextual])
    infos = await _infos(link)
    used, most = (
        {server or "local": float(info.get(field, 0)) for server, info in infos.items()}
        for field in ("used_memory", "maxmemory")
    )
    return StoreHealth(lags, dict(zip(contextual, backlogs, strict=True)), used, most)


async def _infos(link: Link) -> dict[str, dict[str, str]]:
    infos = {}
    for server, reply in (await link.on_each_primary(("INFO",))).items():
        lines = reply.decode(errors="replace").splitlines() if isinstance(reply, bytes) else []
        infos[server] = dict(line.split(":", 1) for line in lines if ":" in line)
    return infos
