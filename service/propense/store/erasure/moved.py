"""Erasing units from moved decisions, which only an archiver can reach."""

import struct
from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any, NamedTuple

from propense.domain.decision import Decision
from propense.store import keys
from propense.store.moving.preludes import COLD_LUA
from propense.store.redis.link import Link
from propense.store.redis.script import Script

_REQUEST = Script("erasure/erase_moved", *COLD_LUA)
_FREE_KEYS = Script("erasure/free_key", *COLD_LUA)
_FINISH = Script("erasure/finish_erasure")


class Requests(NamedTuple):
    """The units that are waiting to be erased from an experiment's files, each with its entry."""

    name: str
    entries: dict[str, bytes]

    @classmethod
    async def read(cls, link: Link, name: str) -> "Requests":
        flat = await link.one(("HGETALL", keys.erasures(name)))
        return cls(name, dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True)))

    @property
    def since_us(self) -> int:
        """No decision of theirs was made before this."""
        return int(min(struct.unpack_from("<d", entry)[0] for entry in self.entries.values()))

    async def finish(self, link: Link) -> None:
        pairs: Any = self.entries.items()
        await link.one(_FINISH([keys.erasures(self.name)], *chain(*pairs)))


async def request_erasure(link: Link, name: str, units: Collection[str]) -> None:
    """Frees the units' visits, and leaves a request for those that may have moved decisions."""
    used = [keys.meta(name), keys.erasures(name), keys.cold(name)]
    await link.all([_REQUEST([*used, keys.visits(name, id)], id) for id in units], durable=True)


async def free_moved_keys(link: Link, name: str, decisions: Iterable[Decision]) -> None:
    pairs: Any = [(keys.keyed(name, one.key), one.token) for one in decisions if one.key]
    await link.one(_FREE_KEYS([keys.cold(name)], *chain(*pairs)), durable=True)
