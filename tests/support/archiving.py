"""The archiver, run for one pass in the test's own process."""

import asyncio

from propense.jobs.archive import Archive
from propense.jobs.archiver import archive_pass
from propense.log.storage.locations import locate
from propense.store.redis.link import Link


def archive(url, logs, **settings):
    async def one_pass():
        async with Link(url) as link:
            await archive_pass(link, Archive(locate(logs), **settings))

    asyncio.run(one_pass())
