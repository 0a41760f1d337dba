"""The first stage of a decision on a catalogue: from a request to its candidates, as an arm set."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from propense.domain.catalogue import Between, Filter
from propense.domain.errors import RequestError
from propense.domain.experiment import ExperimentConfig, arm_ids
from propense.domain.messages import ChooseRequest, Slot
from propense.domain.tastes import Tastes
from propense.serving.arm_sets import own_features
from propense.serving.shelf import HeldItems, Shelf
from propense.store.catalogues.changes import CatalogueCopy
from propense.store.catalogues.retrievers import read_head, read_learned
from propense.store.decisions.records import PackedOffer
from propense.store.redis.link import Link
from propense_policies.arrays import Ints
from propense_policies.catalogue import signals
from propense_policies.catalogue.candidates import NONE, Past, Retrieval, ShelfQuery, Source
from propense_policies.catalogue.filters import Term
from propense_policies.catalogue.items import NOWHERE
from propense_policies.catalogue.neighbours import Learned
from propense_policies.features.fields import fields_of
from propense_policies.reward_models.ranker import Ranker

_LOOK_FOR_RETRIEVERS_S = 0.25
# How likely a slot is to be noticed, going by its place on the page.
_LOOKS = 1 / (1 + 0.25 * np.arange(64))


class Doings(NamedTuple):
    """What a visit's person has done and been shown, as it is stored."""

    items_by_label: Sequence[tuple[bytes, bytes]] = ()
    pages: Sequence[Sequence[str]] = ()


class Shelves:
    """One experiment's retrieval, on a worker's copy of its catalogue."""

    def __init__(
        self, link: Link, name: str, config: ExperimentConfig, copy: CatalogueCopy
    ) -> None:
        self._link, self._name, self._config, self._copy = link, name, config, copy
        self._tastes, self._random = Tastes(name, config), np.random.default_rng()
        self._learned: tuple[str, int, Learned] = "", 0, Learned.nothing()  # its id and catalogue
        self._retrieval: Retrieval | None = None
        self._loading: asyncio.Task[None] | None = None
        self._looks_at = -math.inf
        self._best: tuple[tuple[Any, ...], Ints] = (), NONE

    async def ready(self) -> None:
        """Call it right before `shelf`. Only the first retrievers are waited for."""
        if time.monotonic() > self._looks_at and (self._loading is None or self._loading.done()):
            self._loading = asyncio.create_task(self._load())
            self._loading.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self._looks_at == -math.inf and self._loading:
            await asyncio.shield(self._loading)
        if not self._copy.is_recent():
            await self._copy.catch_up()

    async def _load(self) -> None:
        while (head := await read_head(self._link, self._name)) and head.id != self._learned[0]:
            if learned := await read_learned(self._link, self._name, head):
                self._learned, self._retrieval = (head.id, head.catalogue_born, learned), None
                self._tastes = Tastes(self._name, self._config, head.foreign_events)
            elif head == await read_head(self._link, self._name):
                break  # Two learners have overlapped, and the next fit will mend it.
        self._looks_at = time.monotonic() + _LOOK_FOR_RETRIEVERS_S

    @property
    def retrieval(self) -> Retrieval:
        if self._retrieval is None or self._retrieval.catalogue is not self._copy.items:
            _, born, learned = self._learned
            learned = learned if born == self._copy.born else Learned.nothing()
            self._retrieval = Retrieval(self._copy.items, learned, self._random)
        return self._retrieval

    def shelf(
        self,
        request: ChooseRequest,
        doings: Doings,
        ranker: Ranker,
        named: Sequence[str],
        others: Sequence[tuple[str, Source]],
        make_offer: Callable[..., PackedOffer],
    ) -> tuple[ChooseRequest, Shelf]:
        """The request without any pin that may not be shown, and its candidates.

        `named` are the items that a policy names, and `others` are the trained models' retrievers.
        """
        retrieval, context = self.retrieval, fields_of(request.context or {})
        catalogue, past = retrieval.catalogue, self._past(request, doings)
        terms = _terms_of(request.filter) if request.filter else ()
        among = None if request.arms is None else catalogue.by_ids(arm_ids(request.arms))

        def is_allowed(place: int) -> bool:
            return bool(catalogue.is_available[place]) and place not in past.barred

        def is_eligible(arm: str) -> bool:
            place = catalogue.places.get(arm, NOWHERE)
            is_listed = among is None or place in among
            return is_listed and is_allowed(place) and bool(retrieval.eligible(terms)[place])

        required = (
            [*filter(is_eligible, [*named, *_baselines(request)])]
            if named or self._config.mode == "shadow"
            else []
        )
        wanted = len(slots := request.listed_slots) or 1
        if isinstance(request.slots, list):
            request = request.model_copy(
                update={"slots": [self._unpinned(one, is_allowed) for one in slots]}
            )
            required += [one.pin for one in request.listed_slots if one.pin]
            wanted += max(len(one.exclude or ()) for one in slots)
        query = ShelfQuery(
            past,
            wanted,
            terms,
            like=self._known(request.like),
            required=self._known(required),
            among=among,
            wanted_tokens=ranker.wanted_tokens(context),
            others=[("earning", self._earning(ranker)), *others] if ranker.best_items else others,
        )
        places, levels, found_by = retrieval.candidates(query, time.time())
        if len(places) < max(len(slots), 1):
            raise self._too_few(request, len(places), terms)
        tokens = catalogue.tokens.take(places, axis=0).astype(np.intp)
        levels[signals.SCORE] = signals.ranks(ranker.logits(levels, tokens, context))
        listed = places.tolist()
        arms = tuple(map(catalogue.ids.__getitem__, listed))
        brought: Mapping[str, Any] = own_features(request.arms, {}) if request.arms else {}
        features = {arm: brought[arm] for arm in arms if arm in brought} if brought else {}
        source = {"catalogue_name": self._copy.name, "catalogue_revision": self._copy.revision}

        def offer_of(*offered: Any, signals: str) -> PackedOffer:
            return make_offer(*offered, signals=signals, **source)

        def finders(arm: str) -> list[str]:
            return [name for name, some in found_by.items() if catalogue.places.get(arm) in some]

        offer = offer_of(arms, features, signals=signals.as_text(levels))
        held = HeldItems(
            catalogue.described(listed),
            tokens,
            [features.get(arm) for arm in arms] if features else (),
        )
        return request, Shelf(arms, features, offer, levels, held, is_eligible, offer_of, finders)

    def _known(self, ids: Sequence[str] | None) -> Ints:
        if not ids:
            return NONE
        places = self._copy.items.by_ids(ids)
        return np.asarray(places[places != NOWHERE])

    def _past(self, request: ChooseRequest, doings: Doings) -> Past:
        catalogue, past = self._copy.items, Past()
        if doings.items_by_label:
            liked, barred = self._tastes.sorted_out(doings.items_by_label)
            places = catalogue.by_codes(np.concatenate([liked, barred]))
            past = Past(places[: len(liked)], places[len(liked) :])
        if doings.pages:
            shown = catalogue.by_ids([arm for page in doings.pages for arm in page])
            looks = _LOOKS.take([at for page in doings.pages for at in range(len(page))])
            past = past._replace(shown=shown, looks=looks)
        if named := [*(request.exclude or ()), *(request.like or ()), *self._config.blocked]:
            past = past._replace(barred=np.append(past.barred, self._known(named)))
        return past

    def _unpinned(self, slot: Slot, is_allowed: Callable[[int], bool]) -> Slot:
        """A pin that may not be shown leaves its slot to the policy, as a blocked one does."""
        if slot.pin and not is_allowed(self._copy.items.places.get(slot.pin, NOWHERE)):
            return slot.model_copy(update={"pin": None})
        return slot

    def _earning(self, ranker: Ranker) -> Source:
        """Retrieves the items that have earned more than their signals led the ranker to expect."""
        if self._best[0] != (state := (ranker, self._copy.revision)):
            self._best = state, self._known(ranker.best_items)
        places = self._best[1]
        return lambda mask, count: (places, 1 / np.arange(1, len(places) + 1))

    def _too_few(self, request: ChooseRequest, count: int, terms: Sequence[Term]) -> RequestError:
        for term in terms:
            if not self._copy.items.filters.has_field(term.field):
                return RequestError(
                    f"filter: no item of {self._copy.name!r} has a feature {term.field[:64]!r}"
                )
        wanted, field = (
            len(request.listed_slots) or 1,
            "filter" if terms else "slots" if request.slots else "arms",
        )
        return RequestError(
            f"{field}: {wanted} different items are needed, and {count} of {self._copy.name!r} are "
            "available, match any filter and are not excluded"
        )


def _baselines(request: ChooseRequest) -> list[str]:
    return [*filter(None, [request.baseline, *(slot.baseline for slot in request.listed_slots)])]


def _terms_of(conditions: Filter) -> tuple[Term, ...]:
    terms = []
    for field, wanted in sorted(conditions.items()):
        if isinstance(wanted, Between):
            low, high = wanted.min, wanted.max
            terms.append(
                Term(
                    field.casefold(),
                    (),
                    -math.inf if low is None else low,
                    math.inf if high is None else high,
                )
            )
        else:
            values = wanted if isinstance(wanted, list) else [wanted]
            # As text, since True would be taken for 1 wherever terms are kept.
            terms.append(
                Term(
                    field.casefold(),
                    tuple(str(v).lower() if type(v) is bool else v for v in values),
                )
            )
    return tuple(terms)
