"""Reads and commits an experiment's work on the events. Of two commits that race, one fails."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from propense.domain import limits
from propense.domain.attribution import Note, Verdict
from propense.domain.decision import closing_time_us
from propense.domain.events import EventCounts, mark_of
from propense.domain.experiment import ExperimentConfig
from propense.domain.public import PUBLIC_ID
from propense.store import keys
from propense.store.decisions.outcomes import pack_reward
from propense.store.decisions.writes import REWARDING_LUA
from propense.store.redis.link import Link
from propense.store.redis.script import Argument, Script, SharedScript, in_pieces

_PROGRESS = SharedScript("crediting/progress")
_CREDIT = Script("crediting/credit", *REWARDING_LUA)
_MOST_DUE = 200

_decode_notes = msgspec.msgpack.Decoder(list[Note]).decode


class Progress(NamedTuple):
    """How far an experiment has come with the events."""

    name: str
    config: ExperimentConfig
    due: Sequence[str]  # the units whose waiting events are to be tried again
    now_us: int
    born: int
    changed_at_us: int
    revision: int
    through: int  # the id of the queue's last entry that it has had
    credited_at_us: int  # before which no event is left to credit, so that the archiver may go on


class Notes(NamedTuple):
    """What is to be kept of one unit's events."""

    notes: list[Note]
    life_s: float
    due_at_us: int | None


async def read_progress(
    link: Link, names: Sequence[str], known: Mapping[str, Progress]
) -> dict[str, Progress]:
    """That of each experiment that exists."""
    runs = [
        ([keys.meta(n), keys.waiting(n)], [known[n].changed_at_us if n in known else 0, _MOST_DUE])
        for n in names
    ]
    found = {}
    for name, reply in zip(names, await link.run_each(_PROGRESS, runs), strict=True):
        if reply:
            numbers, due, text = reply
            config = ExperimentConfig.model_validate_json(text) if text else known[name].config
            found[name] = Progress(name, config, [one.decode() for one in due], *map(int, numbers))
    return found


async def read_notes(link: Link, name: str, units: Sequence[str]) -> dict[str, list[Note]]:
    pieces = [("MGET", *(keys.notes(name, unit) for unit in some)) for some in in_pieces(units)]
    found = (_decode_notes(one) if one else [] for some in await link.all(pieces) for one in some)
    return dict(zip(units, found, strict=True))


async def known_arms(link: Link, name: str, items: Collection[str]) -> set[str]:
    """Those of the items that the experiment has played."""
    listed = list(items)
    pieces = await link.all([("ZMSCORE", keys.touched(name), *some) for some in in_pieces(listed)])
    scores = (score for piece in pieces for score in piece)
    return {item for item, score in zip(listed, scores, strict=True) if score is not None}


async def commit(
    link: Link, progress: Progress, by_unit: Mapping[str, Notes], verdicts: Sequence[Verdict]
) -> bool:
    """Stores a step that reaches this `progress`, unless another has followed its revision."""
    name = progress.name
    used = [*keys.for_deciding(name), keys.event_counts(name), keys.waiting(name)]
    used += [keys.notes(name, unit) for unit in by_unit]
    arguments: list[Argument] = [limits.REWARDS, progress.revision, progress.through]
    arguments += progress.credited_at_us, len(by_unit)
    for unit, (notes, life_s, due_at_us) in by_unit.items():
        packed = msgspec.msgpack.encode(notes) if notes else b""
        arguments += unit, packed, round(life_s * 1000), due_at_us or ""
    places: dict[int, int] = {}
    for note, credits, before in verdicts:
        arguments += note.name, before or "", note.counted_as or "", note.time_us, note.received_us
        arguments += PUBLIC_ID + note.name if note.is_public else "", len(credits)
        for target, token, arm, value in credits:
            place = places.setdefault(closing_time_us(token) // 1_000_000, len(places))
            sent = pack_reward(value, mark_of(note.mark.hex(), target))
            arguments += len(used) + 1 + place, token, sent, arm, target
    used += [keys.bucket(name, second) for second in places]
    return bool(await link.one(_CREDIT(used, *arguments), durable=True))


async def read_counts(link: Link, name: str, config: ExperimentConfig) -> dict[str, EventCounts]:
    """What became of the events of each name that the configuration has."""
    flat = await link.one(("HGETALL", keys.event_counts(name))) if config.event_targets else []
    by_name: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for field, count in zip(flat[::2], flat[1::2], strict=True):
        reason, _, event = field.decode().partition(" ")
        by_name[event][reason] = int(count)
    return {event: EventCounts(**by_name[event]) for event in config.event_targets}
