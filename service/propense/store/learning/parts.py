"""An experiment's learned models in Redis, as named parts that change by revision.

No call carries much more than half a megabyte, or one part, so none holds Redis for long.
"""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from propense.store import keys
from propense.store.learning.backlog import LEASE_US, Backlog
from propense.store.redis.link import Link
from propense.store.redis.script import Script

BYTES_AT_ONCE = 1 << 19
_NAMES_AT_ONCE = 256

_READ = Script("learning/parts_read")
_STAGE = Script("learning/learn_stage")
_COMMIT = Script("learning/learn_commit")
_SWEEP = Script("learning/learn_sweep")


@dataclass(frozen=True)
class ChangedParts:
    """The parts that have changed up to a revision."""

    revision: int
    parts: dict[bytes, bytes]
    # If they took several calls, some may be of a later revision. The next read has those again.
    is_atomic: bool


async def read_parts(link: Link, name: str, since: int, last: bytes) -> ChangedParts:
    """The parts that changed after a revision. None is of a later revision than the part `last`."""
    used = [keys.meta(name), keys.parts(name), keys.part_changes(name)]
    revision, names, values = await link.one(_READ(used, since, BYTES_AT_ONCE))
    if not (is_atomic := len(values) == len(names)):
        names.append(last)
    while rest := names[len(values) :][:_NAMES_AT_ONCE]:
        values += (await link.one(_READ(used, since, BYTES_AT_ONCE, *rest)))[2]
    parts = {part: value for part, value in zip(names, values, strict=True) if value}
    return ChangedParts(int(revision), parts, is_atomic)


@dataclass
class Change:
    """What learning from a backlog has changed. An empty value stands for one that is gone."""

    parts: dict[bytes, bytes] = field(default_factory=dict)
    examples: dict[bytes, bytes] = field(default_factory=dict)
    # When the models need a learner again, even if no decision comes.
    fades_from_s: float | None = None
    due_at_s: float | None = None
    unfitted_since_s: float | None = None  # when the first example came that the fit lacks


async def commit(link: Link, backlog: Backlog, revision: int, change: Change) -> int | None:
    """Stores a change to a revision, and removes the backlog that it came from.

    Returns the new revision, or None if the stored models have moved on.
    """
    name, parts, attempt = backlog.name, change.parts, ""
    meta, staged, stale = keys.meta(name), keys.staged_parts(name), keys.stale_parts(name)
    if sum(map(len, parts.values())) > BYTES_AT_ONCE:
        attempt = secrets.token_hex(6)
        for place, some in enumerate(_in_pieces(parts)):
            head = backlog.born, revision, attempt, "" if place else "first", LEASE_US
            if not await link.one(_STAGE([meta, keys.parts(name), staged, stale], *head, *some)):
                return None
        parts = {part: value for part, value in parts.items() if not value}
    used = [meta, keys.backlog(name), keys.parts(name), keys.part_changes(name), staged]
    times = (change.fades_from_s, change.due_at_s)
    reply = await link.one(
        _COMMIT(
            [*used, keys.examples(name), stale],
            *(backlog.born, revision, len(backlog.entries)),
            *("" if time_s is None else round(time_s * 1e6) for time_s in times),
            *(attempt, len(parts), "" if backlog.more else backlog.now_us),
            round(change.unfitted_since_s * 1e6) if change.unfitted_since_s else "",
            *chain(*parts.items(), *change.examples.items()),
        )
    )
    if reply is None:
        return None
    committed, left = reply
    if left:
        await sweep(link, name)
    return int(committed)


async def sweep(link: Link, name: str) -> None:
    """Deletes the values that commits have replaced."""
    while await link.one(_SWEEP([keys.meta(name), keys.parts(name), keys.stale_parts(name)])):
        pass


def _in_pieces(parts: Mapping[bytes, bytes]) -> Iterator[list[bytes]]:
    piece: list[bytes] = []
    for part, value in parts.items():
        if piece and sum(map(len, piece)) + len(value) > BYTES_AT_ONCE:
            yield piece
            piece = []
        piece += (part, value) if value else ()
    yield piece
