"""A catalogue's items in Redis, which change_items.lua describes."""

import struct
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic_core import from_json, to_json

from propense.domain import limits
from propense.domain.catalogue import CatalogueItem, CatalogueSummary, ItemPage
from propense.domain.errors import ConflictError, UnknownCatalogueError
from propense.store import keys
from propense.store.redis.link import Link
from propense.store.redis.memory import ROOM_LUA, no_room
from propense.store.redis.script import Argument, Script
from propense_policies.catalogue.changes import AVAILABLE, DELETED, UNAVAILABLE, Changes, ItemChange
from propense_policies.features.fields import fields_of

_CHANGE = Script("catalogues/change_items", ROOM_LUA)
_ENTRY = struct.Struct("<BIdd")
_SCANS_AT_ONCE, _SCAN_COUNT = 40, 500


async def put_items(
    link: Link, name: str, items: Sequence[CatalogueItem], copies_through: int | None = None
) -> int:
    """Adds or replaces items, of which the last with an id counts. Says how many were there.

    With `copies_through`, it only repeats those that have not changed since that revision.
    """
    latest = {item.id: item for item in items}.values()
    changes = [
        ItemChange(one.id, fields_of(one.features), AVAILABLE if one.available else UNAVAILABLE)
        for one in latest
    ]
    # Listed first, so that no catalogue can exist where the jobs would not look.
    if not await link.one(("SISMEMBER", keys.CATALOGUES, name)):
        await link.one(("SADD", keys.CATALOGUES, name), durable=True)
    return await _change(
        link, name, changes, [to_json(one.features) for one in latest], copies_through
    )


async def delete_items(link: Link, name: str, ids: Sequence[str]) -> int:
    """Says how many of them were there."""
    changes = [ItemChange(id, {}, DELETED) for id in dict.fromkeys(ids)]
    return await _change(link, name, changes, [b""] * len(changes), None)


async def _change(
    link: Link,
    name: str,
    changes: Sequence[ItemChange],
    features: Sequence[bytes],
    copies: int | None,
) -> int:
    if not changes:
        return 0
    arguments: list[Argument] = [Changes.of(changes).pack(), limits.ITEMS, copies or ""]
    for change, document in zip(changes, features, strict=True):
        arguments += change.id, bytes([change.state]) + document
    reply = await link.one(_CHANGE(keys.catalogue(name), *arguments), durable=True)
    if reply == b"no_room":
        raise no_room("more items")
    if reply == b"full":
        raise ConflictError(f"items: a catalogue has at most {limits.ITEMS:,}")
    return int(reply)


def _item(id: str, entry: bytes) -> CatalogueItem:
    features = from_json(entry[_ENTRY.size :])
    return CatalogueItem.model_construct(id=id, features=features, available=entry[0] == AVAILABLE)


async def read_items(
    link: Link, name: str, ids: Sequence[str], through: float = float("inf")
) -> list[CatalogueItem]:
    """Those that exist, and were last changed by the revision `through`."""
    entries = zip(ids, await link.one(("HMGET", keys.catalogue(name).items, *ids)), strict=True)
    return [_item(id, one) for id, one in entries if one and _ENTRY.unpack_from(one)[3] <= through]


async def read_page(link: Link, name: str, cursor: str, count: int) -> ItemPage:
    """An item that is there throughout comes on at least one page."""
    following, flat = await link.one(("HSCAN", keys.catalogue(name).items, cursor, "COUNT", count))
    items = list(map(_item, map(bytes.decode, flat[::2]), flat[1::2]))
    return ItemPage(items=items, cursor=None if following == b"0" else following.decode())


async def search_page(link: Link, name: str, cursor: str, count: int, text: str) -> ItemPage:
    """About `count` items that have every word of `text`, or fewer if the search is long."""
    words, used = text.casefold().split(), keys.catalogue(name).items
    # As each is written in JSON, so that most items need not be parsed.
    written = [to_json(word).decode()[1:-1] for word in words]
    found = await read_items(link, name, [text]) if cursor == "0" else []
    for _ in range(_SCANS_AT_ONCE):
        following, flat = await link.one(("HSCAN", used, cursor, "COUNT", _SCAN_COUNT))
        for id, entry in zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True):
            whole = (to_json(id) + entry[_ENTRY.size :]).decode().casefold()
            if id != text and all(map(whole.__contains__, written)):
                item = _item(id, entry)
                values = " ".join(map(str, [id, *fields_of(item.features).values()])).casefold()
                found += [item] * all(map(values.__contains__, words))
        if (cursor := following.decode()) == "0" or len(found) >= count:
            break
    return ItemPage(items=found, cursor=None if cursor == "0" else cursor)


async def read_summary(link: Link, name: str) -> CatalogueSummary:
    used = keys.catalogue(name)
    (revision, available), count = await link.all(
        [("HMGET", used.meta, "revision", "available"), ("HLEN", used.items)]
    )
    if revision is None:
        raise UnknownCatalogueError(name)
    changed_at = datetime.fromtimestamp(int(revision) / 1e6, UTC)
    return CatalogueSummary(name=name, items=count, available=int(available), revision=changed_at)


async def delete_catalogue(link: Link, name: str) -> None:
    await link.one(("UNLINK", *keys.catalogue(name)), durable=True)
    await link.one(("SREM", keys.CATALOGUES, name), durable=True)
    if await link.one(("EXISTS", keys.catalogue(name).meta)):  # It has just been made again.
        await link.one(("SADD", keys.CATALOGUES, name), durable=True)
