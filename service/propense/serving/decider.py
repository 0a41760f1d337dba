"""Choosing. It returns only once Redis holds the decision."""

from collections.abc import Awaitable, Callable, Sequence
from random import Random
from typing import Any

from msgspec.json import encode as to_json

from propense.domain.decision import RANDOM_BYTES, SIDES, Decision, Source, make_mark, make_token
from propense.domain.errors import RequestError, StoreUnavailableError
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest
from propense.domain.units import AS_THEY_ARE, Pseudonyms, sticky_digest
from propense.serving.chooser import Chooser
from propense.serving.distributions import Distribution
from propense.serving.snapshots import LargeModelsError, Snapshot, Snapshots
from propense.serving.sticky import Drawn, as_copy
from propense.store.decisions.records import PackedOffer, arms_of
from propense.store.decisions.writes import (
    DRAW_AGAIN,
    NO_ROOM,
    STORED,
    DecisionStore,
    Held,
    random_pieces,
)
from propense.store.redis.memory import no_room

# Has another process do a job: the one for these large models, or with none the general helper.
Delegate = Callable[[object, tuple[str, ...]], Awaitable[Any]]

_MAX_DRAWS = 10
_MOST_WORK = 15_000


class Decider:
    """What /choose does, for one worker. `on_stored` is told each new decision's experiment.

    Any `delegate` gets the pages that would take long to fill, or that need a large model.
    """

    def __init__(
        self,
        store: DecisionStore,
        snapshots: Snapshots,
        random: Random,
        on_stored: Callable[[str], None],
        pseudonyms: Pseudonyms = AS_THEY_ARE,
        delegate: Delegate | None = None,
    ) -> None:
        self._delegate = delegate
        self._pseudonym_of = pseudonyms.of if pseudonyms.secret else None
        self._on_stored = on_stored
        self._snapshots = snapshots
        self._store = store
        self._uniform = random.random
        self._random_bytes = random_pieces(RANDOM_BYTES)

    async def choose(self, request: ChooseRequest) -> Drawn:
        """A decision for each slot, and their offers. There are none if the key had these."""
        try:
            return await self._choose(request)
        except LargeModelsError as error:
            return await self._hand_over(request, error.models)

    async def _hand_over(self, request: ChooseRequest, models: tuple[str, ...]) -> Drawn:
        assert self._delegate is not None
        drawn: Drawn = await self._delegate(request, models)
        return drawn

    async def _choose(self, request: ChooseRequest) -> Drawn:
        name, replaces, kept, distribution = request.experiment, b"", None, None
        snapshot = self._snapshots.recent(name) or await self._snapshots.refresh(name)
        if request.slots and self._delegate and snapshot.work_for(request) > _MOST_WORK:
            return await self._hand_over(request, ())
        # A draw is discarded only for reasons that do not depend on the arm it gave,
        # so the one that is kept still has its stated propensity.
        for _ in range(_MAX_DRAWS):
            if distribution is None:
                try:
                    chooser = snapshot.chooser_for(request)
                    distribution = chooser.ready(request) or await chooser.distribution(request)
                except RequestError:
                    # A change applies at once, so only the live configuration may refuse.
                    earlier, snapshot = snapshot, await self._snapshots.refresh(name)
                    if snapshot.stored.version == earlier.stored.version:
                        raise
                    continue
            if (
                kept
                and snapshot.sticky
                and snapshot.sticky.keeps(kept, distribution, chooser.source)
            ):
                page, offers = await self._again(request, snapshot, chooser, distribution, kept)
            else:
                page = self._draw(request, snapshot, distribution, chooser.source)
                offers = distribution.offers
            reply = await self._store.add(page, offers, replaces)
            if reply == STORED:
                self._on_stored(name)
                return page, offers
            if reply == DRAW_AGAIN:
                snapshot, distribution = await self._snapshots.refresh(name), None
                kept, replaces = None, b""
                continue
            if reply == NO_ROOM:
                raise no_room(f"more decisions of {name!r}")
            held = Held.of(name, reply)
            if held.by != "key":
                kept = held
            elif distribution.allows(held.page):
                # The app asks for it as one that is shown, which is to activate it.
                if held.page[0].deferred and not request.deferred:
                    await self._store.activate(name, held.page[0].token)
                return held.page, ()
            replaces += held.release
        raise StoreUnavailableError("the experiment, the key or the unit kept changing meanwhile")

    async def probabilities(
        self, first: Decision, offers: Sequence[PackedOffer]
    ) -> dict[str, float]:
        """What the first slot of a page from `choose` was drawn from."""
        if not offers:
            if (stored := await self._store.read(first)) is None:  # It has just been archived.
                raise StoreUnavailableError("the key's decision closed meanwhile")
            first, offers = stored[0][0], stored[1]
        vector = memoryview(first.probabilities).cast("d")
        return dict(zip(arms_of(offers[0]), vector, strict=False))

    async def config_of(self, name: str) -> ExperimentConfig:
        """An experiment's configuration as of a moment ago."""
        try:
            snapshot = self._snapshots.recent(name) or await self._snapshots.refresh(name)
        except LargeModelsError as error:
            return error.config
        return snapshot.stored.config

    def _draw(
        self,
        request: ChooseRequest,
        snapshot: Snapshot,
        distribution: Distribution,
        source: Source,
        kept: Held | None = None,  # the sticky unit's arms, which the distribution always gives
    ) -> list[Decision]:
        version, low, high, default, window_us, aggregation, clips = snapshot.terms
        teaches = snapshot.teaches and source in ("drawn", "baseline")
        context = to_json(request.context) if request.context else b"{}"
        name, key, unit, deferred = request.experiment, request.key, request.unit, request.deferred
        if unit and self._pseudonym_of:
            unit = self._pseudonym_of(unit)
        places: Sequence[int]
        drawn_by = draw_id = None
        if kept:
            places, drawn_by = [0] * len(kept.page), kept.origin.drawn_by
            draw_id = kept.page[0].decision_id if source == "repeat" else None
            # A verdict counts what a repeat loses with its draw.
            mark = make_mark(kept.origin.version, SIDES[kept.origin.side], has_unit=True)
        elif snapshot.share is None or source != "drawn":
            places = distribution.draw(self._uniform())
            mark = snapshot.marks["holdout" if source == "holdout" else None][unit is not None]
        else:
            places, drawn_by = distribution.draw_in_trial(self._uniform, snapshot.share)
            mark = snapshot.marks[drawn_by][unit is not None]
        token = make_token(snapshot.closes_at_us(), mark + next(self._random_bytes))
        page: list[Decision] = []
        marginals = distribution.marginals
        for at, place in enumerate(places):
            marginal = marginals[at]
            arm_set, contested = marginal.arm_set, marginal.contested
            arm = arm_set.arms[place]
            # In order, since naming so many arguments takes a tenth of a request's time.
            fields = (
                name,
                token,
                version,
                marginal.probabilities.item(place),
                low,
                high,
                default,
                window_us,
                arm,
                arm_set.offer.digest,
                marginal.packed,
                context,
                key,
                to_json(arm_set.features.get(arm, {})) if teaches else None,
                contested and contested[0].item(place),
                contested and contested[1].item(place),
                unit,
                marginal.slot_features,
                drawn_by,
                draw_id,
                source,
                aggregation,
                clips,
                deferred or False,
                marginal.slot,
                b"",
            )
            page.append(tuple.__new__(Decision, fields))
            # These are stored with the first slot alone.
            context, key, unit, drawn_by, draw_id = b"{}", None, None, None, None
        if snapshot.sticky and page[0].unit and source != "baseline":
            origin = kept.origin if kept else snapshot.sticky.origin_of(page, distribution)
            sticky = sticky_digest(page[0].unit) + origin.pack()
            page[0] = tuple.__new__(Decision, (*page[0][:-1], sticky))
        return page

    async def _again(
        self,
        request: ChooseRequest,
        snapshot: Snapshot,
        chooser: Chooser,
        fresh: Distribution,
        kept: Held,
    ) -> Drawn:
        """New decisions with a sticky unit's arms: a copy of an unseen draw, or a repeat."""
        certain = chooser.repeat(request, fresh, kept.page)
        if kept.by == "unseen" and (earlier := await self._store.read(kept.page[0])):
            page = self._draw(request, snapshot, certain, chooser.source, kept)
            if copy := as_copy((page, certain.offers), earlier, request, fresh):
                return copy
        source: Source = "holdout" if chooser.source == "holdout" else "repeat"
        return self._draw(request, snapshot, certain, source, kept), certain.offers
