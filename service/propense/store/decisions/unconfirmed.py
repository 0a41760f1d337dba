"""The ids of rewards that Redis did not confirm in time, by their experiments and digests."""

from collections.abc import Mapping

from propense.store import keys
from propense.store.redis.link import Link

LIFE_S = 600  # longer than any client goes on retrying


async def note_unconfirmed(link: Link, ids: Mapping[tuple[str, str], str]) -> None:
    await link.all([("SET", keys.unconfirmed(*of), id, "EX", LIFE_S) for of, id in ids.items()])


async def take_unconfirmed(link: Link, name: str, digest: str) -> str | None:
    id: bytes | None = await link.one(("GETDEL", keys.unconfirmed(name, digest)))
    return id.decode() if id else None
