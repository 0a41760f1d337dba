"""Makes sure that nothing is using a Redis that is about to be migrated."""

import asyncio
import time

from propense.domain.errors import SetupError
from propense.store import keys
from propense.store.redis.link import Link
from propense.store.redis.script import Script

# Each running service reads the list of experiments at least every 5 seconds.
_QUIET_S, _POLL_S = 7, 0.25
_IDLE = Script("upgrades/idle")


async def require_stopped(link: Link) -> None:
    """Waits until Redis has been left alone for a while. Raises SetupError if it is in use."""
    give_up = time.monotonic() + _QUIET_S + 2
    while (idle := await link.one(_IDLE([keys.EXPERIMENTS]))) is not None and idle < _QUIET_S:
        if time.monotonic() > give_up:
            raise SetupError(
                "a service or an archiver is still using this Redis, and would misread the new "
                "format; stop them all, and run this again"
            )
        await asyncio.sleep(_POLL_S)
