"""The archiver, as `propense archive` and as a child of `propense serve`."""

import asyncio

from propense.domain.errors import LogError, SetupError, explaining
from propense.jobs.archiver import archive_until
from propense.log.storage import locate
from propense.processes.child import settings_from_supervisor, stop_event
from propense.store.checks import check_server
from propense.store.link import Link


async def archive(redis_url: str, logs: str, interval_s: float) -> None:
    stop = stop_event()
    try:
        folder = locate(logs)
    except LogError as error:
        raise SetupError(f"--logs: {error}") from None
    with explaining(f"--logs: cannot use {folder}"):
        await asyncio.to_thread(folder.prepare_folder)
    async with Link(redis_url) as link:
        await check_server(link)
        await archive_until(stop, link, folder, interval_s)


if __name__ == "__main__":
    asyncio.run(archive(**settings_from_supervisor()))
