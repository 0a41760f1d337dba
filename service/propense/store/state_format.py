"""The format of all that Redis holds, and the step from an earlier format to the present one.

Until that step, we write only what the earlier release can read, so both can share a Redis.
"""

from propense.domain.errors import SetupError
from propense.store import keys
from propense.store.experiments import all_names
from propense.store.link import Link

STATE_FORMAT = 2


async def read_format(link: Link) -> int:
    """The format of this Redis: the present one if it is empty. Refuses a newer one by name."""
    found = await link.one(("GET", keys.FORMAT)) or b"%d" % STATE_FORMAT
    if not (found.isdigit() and 0 < int(found) <= STATE_FORMAT):
        raise SetupError(
            f"this Redis holds Propense state in format {found.decode(errors='replace')}, and "
            f"this version reads formats up to {STATE_FORMAT}; upgrade Propense"
        )
    return int(found)


async def upgrade(link: Link) -> None:
    """Moves to the present format, which no earlier release can use. It is safe to repeat."""
    # Workers read the format with each experiment. The second round covers those made meanwhile.
    await _mark_experiments(link)
    await link.one(("SET", keys.FORMAT, STATE_FORMAT), durable=True)
    await _mark_experiments(link)


async def _mark_experiments(link: Link) -> None:
    marks = [("HSET", keys.meta(name), "format", STATE_FORMAT) for name in await all_names(link)]
    await link.all(marks, durable=True)
