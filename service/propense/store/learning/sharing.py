"""How busy each learner is, and handing an experiment from one to another."""

from propense.store import keys
from propense.store.learning.backlog import LEASE_US
from propense.store.redis.link import Link
from propense.store.redis.script import Script

_REPORT = Script("learning/report_load")
_HAND_OVER = Script("learning/hand_over")
_PRESENT_US = 5_000_000  # after its last report


async def exchange_loads(link: Link, holder: str, load: float) -> dict[str, float]:
    """Reports a learner's share of a core, and returns the others'."""
    flat = await link.one(_REPORT([keys.LEARNERS], holder, load, _PRESENT_US))
    return {one.decode(): float(share) for one, share in zip(flat[::2], flat[1::2], strict=True)}


async def hand_over(link: Link, name: str, holder: str, successor: str) -> None:
    await link.one(_HAND_OVER([keys.meta(name), keys.parts(name)], holder, successor, LEASE_US))
