"""Who a request is for: the id that the experiment knows them by, and their history."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from propense.domain.attribution import IndexedVisit
from propense.domain.history import MOST_VISITS, history_fields, worth
from propense.domain.messages import ChooseRequest
from propense.domain.stays import as_kept
from propense.domain.units import Pseudonyms
from propense.serving.shelves import Doings
from propense.store.decisions.visits import (
    ALL_BYTES,
    VisitStore,
    first_seen_us,
    in_order,
    unpack_visits,
)
from propense.store.experiments.reading import StoredExperiment
from propense.store.people.records import PeopleStore, Record
from propense.store.redis.group_commit import GroupCommit
from propense.store.redis.link import Link
from propense_policies.features.fields import Flattened

_HISTORY_BYTES = 2048  # of the end of a unit's visits
_PAGES = 100  # that a unit is remembered to have passed over


class Visitor(NamedTuple):
    request: ChooseRequest  # with the unit that it is decided for, and any history in its context
    holdout_place: bytes = b""
    prior: float | None = None  # as a Decision has these two
    entry_prior: float | None = None
    doings: Doings = Doings()


class People:
    """Finds out what is known of units, for one worker."""

    def __init__(self, link: Link, pseudonyms: Pseudonyms, retain_days: int | None = None) -> None:
        reads = GroupCommit(link, durable=False)
        self.records, self.visits = PeopleStore(link, retain_days, reads), VisitStore(reads)
        self.pseudonyms = pseudonyms

    async def recognise(self, request: ChooseRequest, stored: StoredExperiment) -> Visitor:
        """A person with several ids goes by the one that the experiment met first.

        That does not depend on what either id was given, so draws and the holdout stay random.
        """
        assert request.unit is not None
        name, config, unit = request.experiment, stored.config, self.pseudonyms.of(request.unit)
        reads_habits = config.reads_history or config.uses_priors or config.catalogue
        is_long = config.catalogue or (config.holdout and request.slots)
        most_bytes = ALL_BYTES if is_long else _HISTORY_BYTES
        whole = tuple(config.exclude_after) if config.catalogue else None
        reading = self.visits.read(name, unit, most_bytes) if reads_habits else None
        records = [Record.of(await self.records.read(unit, whole))]
        packed = {unit: await reading} if reading else {}
        if ids := records[0].ids:
            others = [id for id in ids if id != unit and reads_habits]
            reads = (self.visits.read(name, id, most_bytes) for id in ids)
            more, *found = await asyncio.gather(self.records.records(others, whole), *reads)
            records, packed = records + more, dict(zip(ids, found, strict=True))
        first = _met_first(packed) if ids else None
        habits, doings = [one.habits for one in records], Doings()
        changes: dict[str, Any] = {"unit": first} if first else {}
        if config.reads_history or config.catalogue:
            visits = in_order(
                packed.values(), stored.born, _PAGES if config.catalogue else MOST_VISITS
            )
            visits = await self.visits.with_activations(name, visits)
            if config.catalogue:  # What it was shown is then among each candidate's signals.
                pages, visits = [one.arms for one in visits if one.is_shown], []
                doings = Doings([some for one in records for some in one.items], pages)
            fields = config.reads_history and history_fields(
                name, habits, visits, time.time_ns() // 1000
            )
            if fields:
                changes["context"] = Flattened.joining(request.context or {}, fields)
        known = request.model_copy(update=changes) if changes else request
        prior = as_kept(worth(name, habits, config.reward_events)) if config.uses_priors else None
        if not config.holdout:
            return Visitor(known, b"", prior, None, doings)
        place = config.holdout.place_of(name, request.unit)
        # A person keeps the place that they had, unless the salt has changed since.
        for latest in unpack_visits(packed.get(first or unit, b""), 1):
            if latest.holdout_place[:4] == place[:4]:
                is_new = latest.version < stored.born
                return Visitor(
                    known, latest.holdout_place, prior, prior if is_new else None, doings
                )
        return Visitor(known, place, prior, prior, doings)

    async def visits_of(self, name: str, ids: Sequence[str], born: int = 0) -> list[IndexedVisit]:
        packed = await asyncio.gather(*(self.visits.read(name, id) for id in ids))
        return await self.visits.with_activations(name, in_order(packed, born))

    async def first_id(self, name: str, ids: Sequence[str]) -> str | None:
        packed = await asyncio.gather(*(self.visits.read(name, id, 1) for id in ids))
        return _met_first(dict(zip(ids, packed, strict=True)))

    async def ids_of(self, unit: str) -> list[str]:
        """All that a person's decisions and events may be stored under."""
        return sorted(await self.records.ids_of(*self.pseudonyms.spellings(unit)))


def _met_first(visits_of: Mapping[str, bytes]) -> str | None:
    known = [(first_seen_us(packed), id) for id, packed in visits_of.items() if packed]
    return min(known)[1] if known else None
