"""Choosing. It returns only once Redis holds the decision."""

from collections.abc import Awaitable, Callable, Sequence
from random import Random
from typing import Any

from propense.domain.decision import Decision
from propense.domain.errors import ConflictError, RequestError, StoreUnavailableError
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest
from propense.domain.stays import is_fresh_draw
from propense.serving.caps import spent_arms, without
from propense.serving.chooser import Chooser
from propense.serving.copies import Drawn
from propense.serving.distributions import Distribution
from propense.serving.held import HeldArms
from propense.serving.pages import Pages
from propense.serving.people import People, Visitor
from propense.serving.snapshots import LargeModelsError, Snapshot, Snapshots
from propense.store.decisions.records import PackedOffer, arms_of
from propense.store.decisions.writes import DRAW_AGAIN, NO_ROOM, STORED, DecisionStore
from propense.store.redis.memory import no_room

# Has another process do a job: the one that serves these large models, or else the general helper.
Delegate = Callable[[object, tuple[str, ...]], Awaitable[Any]]

_MAX_DRAWS = 10
_MOST_WORK = 15_000  # as Snapshot.work_for counts it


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
        people: People,
        delegate: Delegate | None = None,
    ) -> None:
        self._store, self._snapshots, self._people = store, snapshots, people
        self._pages = Pages(random, people.pseudonyms)
        self._on_stored, self._delegate = on_stored, delegate

    async def choose(
        self, sent: ChooseRequest, drawn_from: list[Distribution] | None = None
    ) -> Drawn:
        """A decision for each slot, and their offers, which are left out if the key had decided.

        A draw is discarded only for reasons that do not depend on the arm it gave, so the one that
        is kept still has its stated propensity. Its distribution is added to any `drawn_from`,
        unless a helper drew it.
        """
        name, snapshots = sent.experiment, self._snapshots
        try:
            # 1. Take a recent copy of the experiment.
            snapshot = snapshots.recent(name) or await snapshots.refresh(name)
            if sent.slots and self._delegate and snapshot.work_for(sent) > _MOST_WORK:
                return await self._hand_over(sent, ())
            for _ in range(_MAX_DRAWS):
                # 2. Find out who the unit is, and what they have done, if that matters here.
                visitor = Visitor(sent)
                if snapshot.knows_people and sent.unit:
                    visitor = await self._people.recognise(sent, snapshot.stored)
                request, place = visitor.request, visitor.holdout_place
                # 3. Work out each arm's probability, leaving out any that has reached its cap.
                chooser, spent = snapshot.chooser_for(place), snapshot.spent
                try:
                    eligible = chooser.ready(request) or await chooser.distribution(
                        request, visitor.doings
                    )
                    fresh = (
                        await _within_caps(visitor, snapshot, chooser, spent) if spent else eligible
                    )
                except RequestError as refusal:
                    snapshot = await self._newer_than(snapshot, refusal)
                    continue
                # 4. Draw, and store the draw.
                if is_paced := snapshot.has_share_caps:  # At once, as other draws are under way.
                    chooser.note_draw(fresh, 1)
                page = self._pages.draw(visitor, snapshot, fresh, chooser.source)
                reply = await self._store.add(page, offers := fresh.offers, b"", place, spent)
                # 5. If the key or the sticky unit already has arms, go by those.
                if type(reply) is list:
                    drawing = visitor, spent, snapshot, fresh, eligible
                    held = HeldArms(self._store, self._pages, *drawing)
                    (page, offers), reply = await held.settle(reply)
                if is_paced and not (reply == STORED and is_fresh_draw(page[0])):
                    chooser.note_draw(fresh, -1)
                # 6. Answer, or start again if the configuration or a cap has changed meanwhile.
                if reply == STORED:
                    self._on_stored(name)
                elif reply and reply < 0:
                    snapshot.spent |= -reply
                    continue
                elif reply == NO_ROOM:
                    raise no_room(f"more decisions of {name!r}")
                elif reply == DRAW_AGAIN:
                    snapshot = await snapshots.refresh(name)
                    continue
                if drawn_from is not None:
                    drawn_from.append(fresh)
                return page, offers
        except LargeModelsError as error:
            return await self._hand_over(sent, error.models)
        raise StoreUnavailableError("the experiment kept changing meanwhile")

    async def _hand_over(self, request: ChooseRequest, models: tuple[str, ...]) -> Drawn:
        assert self._delegate is not None
        drawn: Drawn = await self._delegate(request, models)
        return drawn

    async def _newer_than(self, snapshot: Snapshot, refusal: RequestError) -> Snapshot:
        """The live version's snapshot, if that is newer. Otherwise the refusal is raised.

        A request must not be refused by a configuration that has just been replaced.
        """
        live = await self._snapshots.refresh(snapshot.stored.name)
        if live.stored.version == snapshot.stored.version:
            raise refusal
        return live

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

    async def activate_if_seen(self, first: Decision) -> None:
        """Counts a deferred page as shown, if its sticky unit has already seen these arms."""
        await self._store.activate(first.experiment, first.token, if_seen=True)

    async def config_of(self, name: str) -> ExperimentConfig:
        """An experiment's configuration as of a moment ago."""
        try:
            snapshot = self._snapshots.recent(name) or await self._snapshots.refresh(name)
        except LargeModelsError as error:
            return error.config
        return snapshot.stored.config


async def _within_caps(
    visitor: Visitor, snapshot: Snapshot, chooser: Chooser, spent: int
) -> Distribution:
    arms = spent_arms(snapshot.stored.config, spent)
    request = without(arms, visitor.request)
    try:
        return chooser.ready(request) or await chooser.distribution(request, visitor.doings)
    except RequestError as refusal:
        raise ConflictError(f"caps: with {arms[0][:64]!r} at its count, {refusal}") from None
