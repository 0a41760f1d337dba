"""A catalogue's changes, from which each process keeps its own copy of it."""

import asyncio
import math
import struct
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from propense.domain.errors import UnknownCatalogueError
from propense.store import keys
from propense.store.catalogues.items import put_items, read_items
from propense.store.redis.link import Link
from propense.store.redis.script import Script, in_pieces
from propense_policies.catalogue.changes import Changes
from propense_policies.catalogue.items import Catalogue

# No request goes by a copy that was read over this long before it came. So once a change has waited
# this long for its reply, every worker knows of it.
MAX_AGE_S = 0.1

_READ = Script("catalogues/read_changes")
_DROP = Script("catalogues/drop_changes")
_LOGGED = Script("catalogues/note_logged")
_HEAD = struct.Struct("<d?H")
_PLACED = np.dtype([("place", "<u4"), ("added_s", "<f8")])
_BYTES_AT_ONCE, _COPIES_AT_ONCE = 1 << 19, 500
_SPARE_ROWS, _SPARE_CHANGES, _ITEMS_PER_CHANGE = 10_000, 1_000, 100


class StoredChange(NamedTuple):
    revision: int
    is_copy: bool
    placed: NDArray[Any]  # A row whose place is 0 has changed nothing.
    changes: Changes

    @classmethod
    def unpack(cls, packed: bytes) -> "StoredChange":
        revision, is_copy, count = _HEAD.unpack_from(packed)
        placed = np.frombuffer(packed, _PLACED, count, _HEAD.size)
        return cls(
            int(revision), is_copy, placed, Changes.unpack(packed[_HEAD.size + placed.nbytes :])
        )


class ChangesRead(NamedTuple):
    """Some changes in order, and how far the catalogue's reach."""

    born: int
    revision: int
    dropped: int
    changes: list[StoredChange]


async def read_changes(link: Link, name: str, after: int) -> ChangesRead:
    if (reply := await link.one(_READ(keys.catalogue(name), after, _BYTES_AT_ONCE))) is None:
        raise UnknownCatalogueError(name)
    born, revision, dropped = map(int, reply[0])
    return ChangesRead(born, revision, dropped, list(map(StoredChange.unpack, reply[1])))


class CatalogueCopy:
    """One process's copy. `items` is replaced if the copy has to be made anew."""

    def __init__(self, link: Link, name: str) -> None:
        self._link, self.name = link, name
        self.items, self.born, self.revision = Catalogue(), 0, 0
        self._dropped = 0  # by when the copy was begun, so that it needs none of those
        self._read_at = -math.inf
        self._reading: asyncio.Task[None] | None = None

    def is_recent(self) -> bool:
        return self._read_at > time.monotonic() - MAX_AGE_S

    async def catch_up(self) -> None:
        """Returns once the copy has every change from before MAX_AGE_S ago."""
        least = time.monotonic() - MAX_AGE_S
        while self._read_at < least:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read())
            await asyncio.shield(self._reading)

    async def _read(self) -> None:
        while True:
            asked_at = time.monotonic()
            found = await read_changes(self._link, self.name, self.revision)
            # A failover may have undone the latest changes.
            is_ahead = self.revision > found.revision
            if (
                found.born != self.born
                or is_ahead
                or found.dropped > max(self.revision, self._dropped)
            ):
                is_first = not self.revision
                self.items, self.born, self.revision = Catalogue(), found.born, 0
                self._dropped, self._read_at = found.dropped, -math.inf
                if not is_first:
                    continue
            for one in found.changes:
                self.items.apply(one.changes, one.placed["place"], one.placed["added_s"])
                self.revision = one.revision
                await asyncio.sleep(0)
            if self.revision >= found.revision or not found.changes:
                self._read_at = asked_at
                return


async def logged_through(link: Link, name: str) -> int:
    return int(await link.one(("HGET", keys.catalogue(name).meta, "logged")) or 0)


async def note_logged(link: Link, name: str, revision: int) -> None:
    await link.one(_LOGGED([keys.catalogue(name).meta], revision))


async def compact(link: Link, name: str) -> bool:
    """Drops some of the oldest changes if there are far more than items, and says whether it did.

    Any item that one of them was the last to change is first repeated at the end.
    """
    used = keys.catalogue(name)
    (rows, logged), items, count = await link.all(
        [("HMGET", used.meta, "rows", "logged"), ("HLEN", used.items), ("ZCARD", used.changes)]
    )
    has_room = int(rows or 0) <= 1.5 * items + _SPARE_ROWS
    if has_room and count <= items / _ITEMS_PER_CHANGE + _SPARE_CHANGES:
        return False
    found = await read_changes(link, name, 0)
    oldest = [
        one for one in found.changes if one.revision <= min(int(logged or 0), found.revision - 1)
    ]
    if not oldest:
        return False
    through, ids = oldest[-1].revision, [id for one in oldest for id in one.changes.ids]
    for some in in_pieces(list(dict.fromkeys(ids)), _COPIES_AT_ONCE):
        await put_items(link, name, await read_items(link, name, some, through), through)
    await link.one(_DROP(used, found.dropped, through, len(ids)))
    return True
