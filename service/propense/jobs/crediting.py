"""Credits the queued events in each experiment that names them. Each counts exactly once.

An experiment stores its credits together with how far they reach in the queue, so a crash between
two experiments repeats nothing. The lease only saves replicas from repeating each other's work.
"""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

from propense.domain.attribution import GRACE_US, NOT_SHOWN, IndexedVisit, Note, Verdict, attribute
from propense.domain.events import Queued, is_within, mark_of
from propense.jobs.repeating import repeat_until
from propense.store import keys
from propense.store.crediting import credits
from propense.store.crediting.credits import Notes, Progress
from propense.store.decisions.visits import VisitStore, in_order
from propense.store.experiments.reading import all_names
from propense.store.people import queue
from propense.store.people.queue import Entry, Front
from propense.store.people.records import PeopleStore
from propense.store.redis.group_commit import GroupCommit
from propense.store.redis.link import Link

logger = logging.getLogger(__name__)

_PAUSE_S, _RETRY_S, _LEASE_US = 0.1, 5, 1_000_000
_BYTES_PER_PASS, _EVENTS_PER_STEP = 1 << 20, 300
_HEARTBEAT_US = 500_000
_NOTES_PER_NAME = 20
_WAIT_FOR_MERGE_S = 86_400  # at most, for an event of a unit that has no decision


class Crediting:
    """One learner's part in crediting events."""

    def __init__(self, link: Link, retain_days: int | None = None) -> None:
        self._link, self._holder = link, secrets.token_hex(8)
        reads = GroupCommit(link, durable=False)
        self._people, self._visits = PeopleStore(link, retain_days, reads), VisitStore(reads)
        self._progress: dict[str, Progress] = {}

    async def one_pass(self) -> bool:
        """Says whether more is waiting."""
        link = self._link
        now_us, last = await queue.peek(link, "credited")
        if not (last or await link.one(("EXISTS", keys.TAKING_EVENTS))):
            return False
        if not await queue.lease(link, "credited", self._holder, _LEASE_US):
            return False
        front = Front([], 0, more=False)
        if last:
            front = await queue.read_front(link, "credited", last, _BYTES_PER_PASS)
        for line in _lines(front.entries):
            if line.kind == "merge" and line.unit and line.item:
                await self._people.link(await self._people.ids_of(line.unit, line.item))
        # After the queue, so that no event is read without an experiment that was made before it.
        names = await all_names(link, keys.TAKING_EVENTS)
        self._progress = await credits.read_progress(link, names, self._progress)
        clear_us = (front.through if front.more else now_us) - 2 * GRACE_US
        taking = [one for one in self._progress.values() if one.config.event_targets]
        steps = (self._catch_up(one, front.entries, clear_us) for one in taking)
        done = await asyncio.gather(*steps, return_exceptions=True)
        for failure in (one for one in done if isinstance(one, BaseException)):
            raise failure
        if last and all(done):
            await queue.advance(link, "credited", front.through)
        return front.more

    async def _catch_up(self, progress: Progress, entries: Sequence[Entry], clear_us: int) -> bool:
        """Gives an experiment the entries that it has not had. False if another got there first."""
        steps = list(_in_steps(progress, entries))
        if not (steps or progress.due or clear_us > progress.credited_at_us + _HEARTBEAT_US):
            return True
        for left, lines in enumerate(steps or [[]], 1 - len(steps)):
            progress = progress._replace(
                through=lines[-1].received_us if lines else progress.through,
                credited_at_us=max(progress.credited_at_us, clear_us * (left >= 0)),
            )
            if not await self._step(progress, lines):
                return False
            progress = progress._replace(revision=progress.revision + 1, due=())
        return True

    async def _step(self, progress: Progress, lines: Sequence[Queued]) -> bool:
        link, name, config = self._link, progress.name, progress.config
        units = list({*progress.due, *(line.unit for line in lines if line.unit)})
        records = await self._people.records(units)
        people = {frozenset([unit, *one.ids]) for unit, one in zip(units, records, strict=True)}
        ids = list(set[str]().union(*people))
        packed = await asyncio.gather(*(self._visits.read(name, id) for id in ids))
        visits_of, notes_of = (
            dict(zip(ids, packed, strict=True)),
            await credits.read_notes(link, name, ids),
        )
        fresh = _notes_by_unit(lines)
        items = {note.item for note in chain(*notes_of.values(), *fresh.values()) if note.item}
        arms = (
            items
            if config.catalogue
            else {*config.arm_ids, *await credits.known_arms(link, name, items)}
        )

        async def visits_by(person: Collection[str]) -> list[IndexedVisit]:
            visits = in_order(map(visits_of.__getitem__, person), progress.born)
            return await self._visits.with_activations(name, visits)

        kept: dict[str, Notes] = {}
        verdicts: list[Verdict] = []
        for person, visits in zip(
            people, await asyncio.gather(*map(visits_by, people)), strict=True
        ):
            notes = _with_fresh(person, notes_of, fresh)
            verdicts += attribute(notes, visits, config.event_targets, arms, progress.now_us)
            kept |= {id: _to_keep(notes_of[id], visits, progress) for id in person}
        return await credits.commit(link, progress, kept, verdicts)


def _lines(entries: Sequence[Entry]) -> Iterator[Queued]:
    return chain.from_iterable(entry.lines for entry in entries)


def _in_steps(progress: Progress, entries: Sequence[Entry]) -> Iterator[list[Queued]]:
    """The lines that an experiment wants, in runs of whole entries that a script can take."""
    targets = progress.config.event_targets
    step: list[Queued] = []
    for entry in entries:
        if entry.id > progress.through:
            step += [
                line
                for line in entry.lines
                if line.kind == "merge"
                or (line.name in targets and line.unit and is_within(line.scope, progress.name))
            ]
        if len(step) >= _EVENTS_PER_STEP:
            yield step
            step = []
    if step:
        yield step


def _notes_by_unit(lines: Sequence[Queued]) -> dict[str, list[Note]]:
    notes = defaultdict(list)
    for at, line in enumerate(lines):
        if line.unit and line.name and line.value is not None:
            mark = mark_of(line.name, line.id or f"\0{line.received_us} {at}")
            times = line.time_us, line.received_us
            note = Note(mark, *times, line.name, line.value, line.item, is_public=line.is_public)
            notes[line.unit].append(note)
    return notes


def _with_fresh(
    person: Collection[str], notes_of: Mapping[str, list[Note]], fresh: dict[str, list[Note]]
) -> list[Note]:
    """Moves a person's fresh notes in with their others, and returns them all in time order.

    An event that came under two of their ids is taken once.
    """
    marks = {note.mark for id in person for note in notes_of[id]}
    for id in person:
        for note in fresh.pop(id, ()):
            if note.mark not in marks:
                marks.add(note.mark)
                notes_of[id].append(note)
    notes = (note for id in person for note in notes_of[id])
    return sorted(notes, key=lambda note: (note.time_us, note.received_us))


def _to_keep(notes: Sequence[Note], visits: Sequence[IndexedVisit], progress: Progress) -> Notes:
    config, now_us = progress.config, progress.now_us
    by_name = defaultdict(list)
    for note in sorted(notes, key=lambda note: note.time_us):
        if note.name in config.event_targets:
            by_name[note.name].append(note)
    kept = [
        note
        for some in by_name.values()
        for at, note in enumerate(some, -len(some))
        if at >= -_NOTES_PER_NAME or note.counted_as is None
    ]
    closes_us = max((one.closes_us for one in visits), default=0)
    times_us = [now_us + GRACE_US // 2 for note in kept if note.counted_as is None]
    if closes_us > now_us:  # The longer an activation has been waited for, the less often.
        waited_us = (now_us - note.received_us for note in kept if note.counted_as == NOT_SHOWN)
        times_us += [min(now_us + max(one // 4, GRACE_US // 2), closes_us) for one in waited_us]
    life_s = config.longest_window_s if visits else min(config.longest_window_s, _WAIT_FOR_MERGE_S)
    late_s = config.late_for_s if visits else 60
    return Notes(kept, life_s + late_s, min(times_us, default=None))


async def credit_until(stop: asyncio.Event, crediting: Crediting) -> None:
    await repeat_until(
        stop,
        crediting.one_pass,
        logger,
        task="credit events",
        meanwhile="they stay in the queue",
        pause_s=_PAUSE_S,
        retry_s=_RETRY_S,
    )
