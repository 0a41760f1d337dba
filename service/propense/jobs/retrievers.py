"""Keeps the retrievers of each experiment on a catalogue up to date. One learner does this."""

import asyncio
import logging
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from propense.domain.errors import StoreUnavailableError, UnknownCatalogueError
from propense.domain.tastes import ITEM_EVENT, Tastes, foreign_events
from propense.jobs.repeating import repeat_until
from propense.store import keys
from propense.store.catalogues.changes import CatalogueCopy, compact
from propense.store.catalogues.retrievers import store_learned
from propense.store.experiments.reading import ListedExperiment, all_names, list_experiments
from propense.store.people import queue
from propense.store.people.active import ActiveUnits, UnitItems
from propense.store.people.records import kept_for_us
from propense.store.redis.link import Link
from propense_policies.catalogue.items import NOWHERE, Catalogue
from propense_policies.catalogue.neighbours import Interactions, Learned, learn

logger = logging.getLogger(__name__)

_PAUSE_S, _RETRY_S, _LEASE_US = 0.25, 5, 5_000_000
_REST_PER_SECOND_WORKED = 5
_MOST_EVENTS = 15_000_000


@dataclass
class _Fitted:
    """What an experiment's last fit went by."""

    inputs: tuple[object, ...] = ()
    erasures: int = 0
    rests_until: float = 0.0


class RetrieverLearning:
    """One learner's part. It holds the catalogues and the events only while it has the lease."""

    def __init__(self, link: Link, retain_days: int | None = None) -> None:
        self._link, self._holder, self._kept_us = (
            link,
            secrets.token_hex(8),
            kept_for_us(retain_days),
        )
        self._forget()

    def _forget(self) -> None:
        self._units = ActiveUnits(self._link, self._kept_us)
        self._copies: dict[str, CatalogueCopy] = {}
        self._fitted: dict[str, _Fitted] = {}

    async def one_pass(self) -> None:
        names = await all_names(self._link, keys.CATALOGUES)
        if not (names and await queue.lease(self._link, "retrieved", self._holder, _LEASE_US)):
            return self._forget()
        renewing = asyncio.create_task(self._keep_lease())
        try:
            listed = await list_experiments(self._link, keys.ON_CATALOGUES)
            await self._fit_all([one for one in listed if one.config.catalogue in names])
            for name in names:
                with suppress(UnknownCatalogueError):
                    await compact(self._link, name)
        finally:
            renewing.cancel()
        return None

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(_LEASE_US / 4e6)
            with suppress(StoreUnavailableError):
                await queue.lease(self._link, "retrieved", self._holder, _LEASE_US)

    async def _fit_all(self, experiments: Sequence[ListedExperiment]) -> None:
        if not experiments:
            return self._forget()
        names = {one.config.catalogue for one in experiments if one.config.catalogue}
        self._copies = {n: self._copies.get(n) or CatalogueCopy(self._link, n) for n in names}
        self._fitted = {one.name: self._fitted.get(one.name, _Fitted()) for one in experiments}
        foreign = {n: foreign_events(n, (one.config for one in experiments)) for n in names}
        await self._units.update()
        for one in experiments:
            with suppress(UnknownCatalogueError):
                await self._fit(one, foreign[one.config.catalogue or ""])
        return None

    async def _fit(self, experiment: ListedExperiment, foreign: frozenset[str]) -> None:
        units, last = self._units, self._fitted[experiment.name]
        copy = self._copies[experiment.config.catalogue or ""]
        if time.monotonic() < last.rests_until and units.erasures == last.erasures:
            return
        await copy.catch_up()
        if (inputs := (units.changes, copy.revision, experiment.version, foreign)) == last.inputs:
            return
        started, tastes = time.monotonic(), Tastes(experiment.name, experiment.config, foreign)
        learned, facts = await asyncio.to_thread(_learn, list(units), tastes, copy.items)
        facts |= {"catalogue_born": copy.born, "erasures": units.erasures}
        await store_learned(self._link, experiment.name, learned, foreign_events=foreign, **facts)
        last.inputs, last.erasures, now = inputs, units.erasures, time.monotonic()
        last.rests_until = now + _REST_PER_SECOND_WORKED * (now - started)


def _learn(
    units: Sequence[UnitItems], tastes: Tastes, items: Catalogue
) -> tuple[Learned, dict[str, int]]:
    seen = interactions_of(units, tastes, items)
    facts = {"units": len(np.unique(seen.units)), "events": len(seen.units)}
    return learn(seen, items.tokens[: items.size]), facts


def interactions_of(units: Sequence[UnitItems], tastes: Tastes, items: Catalogue) -> Interactions:
    """The events that favour the catalogue's items, less those that their person has taken back."""
    numbers: dict[bytes, int] = {}
    pieces, people, weights, room = [], [], [], _MOST_EVENTS * ITEM_EVENT.itemsize
    for person, by_label in units:
        for label, entries in zip(by_label[::2], by_label[1::2], strict=True):
            if (weight := tastes.of(label).weight) and (room := room - len(entries)) > 0:
                pieces.append(entries)
                people.append(numbers.setdefault(person, len(numbers)))
                weights.append(weight)
    events = np.frombuffer(b"".join(pieces), ITEM_EVENT)
    counts = np.fromiter(map(len, pieces), np.int64, len(pieces)) // ITEM_EVENT.itemsize
    person_of, weight_of = (
        np.array(people, np.int32).repeat(counts),
        np.array(weights, np.float32).repeat(counts),
    )
    places = np.zeros(len(events), np.int32)
    for start in range(0, len(events), 500_000):
        places[start : start + 500_000] = items.by_codes(events["code"][start : start + 500_000])
    is_kept = (places != NOWHERE) & (weight_of > 0) & (events["second"] & 1 == 0)
    if (is_against := weight_of < 0).any():
        pairs = person_of.astype(np.int64) * items.size + places
        is_kept &= ~np.isin(pairs, pairs[is_against], kind="sort")
    return Interactions(
        person_of[is_kept], places[is_kept], weight_of[is_kept], events["second"][is_kept]
    )


async def learn_retrievers_until(stop: asyncio.Event, learning: RetrieverLearning) -> None:
    await repeat_until(
        stop,
        learning.one_pass,
        logger,
        task="update the retrievers",
        meanwhile="the last ones stand",
        pause_s=_PAUSE_S,
        retry_s=_RETRY_S,
    )
