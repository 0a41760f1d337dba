"""The audit trail in Redis: which key changed what, and when. It holds names, and no values.

On a Cluster one script cannot write both an experiment and the trail. So the script that makes a
change puts its entry in an outbox beside what it changed, and the entry is then moved to the trail.
If that process dies first, the next reader of the trail or the learner moves it.
"""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from pydantic import BaseModel, Field

from propense.domain import limits
from propense.domain.errors import StoreUnavailableError
from propense.store import keys
from propense.store.experiments.reading import all_names
from propense.store.redis.link import Link
from propense.store.redis.script import Script

_ADD = Script("add_to_audit")
_AT_ONCE = 500


class AuditEntry(BaseModel):
    actor: str = Field(description="The key's name, or `propense` for the service itself.")
    action: str = Field(description="A version's source, or what else was done.")
    experiment: str | None = None
    model: str | None = None
    catalogue: str | None = None
    version: int | None = None
    changed: list[str] = Field(default=[], description="The fields of the configuration.")

    def packed(self) -> str:
        """It starts with random bytes, so a resend adds nothing, but an equal change does."""
        return secrets.token_hex(8) + self.model_dump_json(exclude_defaults=True)


async def add_to_audit(link: Link, change: AuditEntry) -> None:
    await link.one(_ADD([keys.AUDIT], limits.AUDIT_EVENTS, change.packed()), durable=True)


async def deliver(link: Link, tags: Sequence[str]) -> None:
    """Moves the entries in these outboxes to the trail. Any on a shard that is down can wait."""
    outboxes = list(map(keys.outbox, tags))
    contents = await link.each([("ZRANGE", outbox, 0, -1, "WITHSCORES") for outbox in outboxes])
    waiting = [
        (int(float(at_us)), entry, outbox)
        for outbox, flat in zip(outboxes, contents, strict=True)
        if flat and isinstance(flat, list)
        for entry, at_us in zip(flat[::2], flat[1::2], strict=True)
    ]
    for at_us, entry, outbox in sorted(waiting):
        await link.one(_ADD([keys.AUDIT], limits.AUDIT_EVENTS, entry, at_us), durable=True)
        await link.one(("ZREM", outbox, entry))


async def deliver_or_leave(link: Link, tag: str) -> None:
    """After a change, which stands even if the trail's shard is down."""
    with suppress(StoreUnavailableError):
        await deliver(link, [tag])


async def deliver_all(link: Link) -> None:
    models = map(keys.model, await all_names(link, keys.MODELS))
    await deliver(link, [*await all_names(link), *models])


async def read_audit(link: Link, before_us: int | None) -> AsyncIterator[tuple[int, AuditEntry]]:
    """Each change with its time, newest first. No two have the same time."""
    await deliver_all(link)
    while True:
        span = f"({before_us}" if before_us else "+inf", "-inf", "BYSCORE", "REV"
        flat = await link.one(("ZRANGE", keys.AUDIT, *span, "LIMIT", 0, _AT_ONCE, "WITHSCORES"))
        for entry, score in zip(flat[::2], flat[1::2], strict=True):
            yield (before_us := int(float(score))), AuditEntry.model_validate_json(entry[16:])
        if len(flat) < 2 * _AT_ONCE:
            return
