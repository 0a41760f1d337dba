"""Spends from allowances that all workers share. An address is kept only as a digest."""

from collections.abc import Sequence
from itertools import chain

from propense.domain.callers import Caller
from propense.store import keys
from propense.store.redis.group_commit import GroupCommit
from propense.store.redis.link import Link
from propense.store.redis.script import Run, SharedScript

_SPEND = SharedScript("rates/spend")


class Allowances:
    def __init__(self, link: Link) -> None:
        self._submit = GroupCommit(link, durable=False).submit

    async def spend(self, caller: Caller, operations: int) -> int:
        """0 if the caller may have so many operations, and otherwise the seconds to wait."""
        tag, key = keys.allowance(caller.name, caller.address)
        return int(await self._submit((_SPEND, _spend, tag), (key, operations, *caller.allowance)))


def _spend(_tag: str, batch: Sequence[tuple[str, int, int, int]]) -> Run:
    return [write[0] for write in batch], [*chain.from_iterable(write[1:] for write in batch)]
