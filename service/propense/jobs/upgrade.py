"""Moves the state of an earlier release to the present format, while no service is running.

Every step can be repeated, so an upgrade that is killed is finished by running it again.
"""

from collections.abc import Callable

from propense.store import format1, keys
from propense.store.checks import STATE_FORMAT, UPGRADING, check_server
from propense.store.experiments import all_names
from propense.store.link import Link


async def upgrade(link: Link, progress: Callable[[float], None]) -> bool:
    """Upgrades a Redis if it needs that, and says whether it did."""
    if await check_server(link):
        return False
    await link.one(("SET", keys.FORMAT, UPGRADING), durable=True)
    names = await all_names(link)
    for done, name in enumerate(names, 1):
        await format1.rewrite_records(link, name)
        progress(done / len(names))
    await link.one(("SET", keys.FORMAT, STATE_FORMAT), durable=True)
    return True
