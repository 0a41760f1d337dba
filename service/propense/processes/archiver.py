"""The archiver, as `propense archive` and as a child of `propense serve`."""

import asyncio
import logging
import os

from propense.domain.errors import LogError, SetupError, explaining
from propense.domain.units import Pseudonyms
from propense.jobs.archive import Archive
from propense.jobs.archiver import archive_until
from propense.log.storage.locations import locate
from propense.log.write import fingerprints as log_secrets
from propense.processes.child import settings_from_supervisor, stop_event
from propense.store.checks import NoRedisError, require_present_format
from propense.store.erasure import fingerprints as redis_secrets
from propense.store.redis.link import Link
from propense.store.redis.replicas import WaitReplicas

logger = logging.getLogger(__name__)

_PAUSE_S = 1.0


async def archive(
    redis_url: str,
    logs: str,
    interval_s: float,
    retain_days: int | None,
    pseudonyms: Pseudonyms,
    move_after_s: float,
    wait_replicas: WaitReplicas = "auto",
) -> None:
    stop = stop_event()
    try:
        folder = locate(logs)
    except LogError as error:
        raise SetupError(f"--logs: {error}") from None
    with explaining(f"--logs: cannot use {folder}"):
        await asyncio.to_thread(folder.prepare_folder)
        log_secrets.check_secrets(folder, pseudonyms)
    async with Link(redis_url, wait_replicas) as link:
        if await _wait_for_redis(stop, link):
            await redis_secrets.check_secrets(link, pseudonyms)
            with explaining(f"--logs: cannot use {folder}"):
                log_secrets.keep_fingerprints(folder, pseudonyms.fingerprints)
            kept = Archive(folder, pseudonyms, retain_days, move_after_s)
            await archive_until(stop, link, kept, interval_s)


async def _wait_for_redis(stop: asyncio.Event, link: Link) -> bool:
    """Waits until Redis answers. Returns False if the process was told to stop first."""
    while not stop.is_set():
        try:
            await require_present_format(link)
        except NoRedisError as error:
            logger.warning("waiting for Redis: %s", error)
            await asyncio.sleep(_PAUSE_S)
        else:
            return True
    return False


if __name__ == "__main__":
    os.nice(5)  # Where they share a core, requests and Redis come first.
    settings = settings_from_supervisor()
    asyncio.run(archive(pseudonyms=Pseudonyms(**settings.pop("pseudonyms")), **settings))
