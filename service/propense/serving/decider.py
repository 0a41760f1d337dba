"""Choosing. It returns only once Redis holds the decision."""

from collections.abc import Awaitable, Callable, Sequence
from random import Random

from msgspec.json import encode as to_json

from propense.domain.decision import RANDOM_BYTES, Decision, Source, make_token
from propense.domain.errors import RequestError, StoreUnavailableError
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest
from propense.domain.units import AS_THEY_ARE, Pseudonyms, sticky_digest
from propense.serving.chooser import Chooser
from propense.serving.distributions import Distribution
from propense.serving.snapshots import Snapshot, Snapshots
from propense.store.decisions import DRAW_AGAIN, STORED, DecisionStore, Held, random_pieces
from propense.store.records import PackedOffer, arms_of, unpack_offer

_MAX_DRAWS = 10
_MOST_WORK = 15_000
# What a copy takes from the draw that it shares.
_OF_THE_DRAW = """arm propensity offer probabilities champion_propensity challenger_propensity"""

_Drawn = tuple[list[Decision], Sequence[PackedOffer]]


class Decider:
    """What /choose does, for one worker. `on_stored` is told each new decision's experiment.

    A page that would take long to fill goes to `delegate`, if there is one.
    """

    def __init__(
        self,
        store: DecisionStore,
        snapshots: Snapshots,
        random: Random,
        on_stored: Callable[[str], None],
        pseudonyms: Pseudonyms = AS_THEY_ARE,
        delegate: Callable[[ChooseRequest], Awaitable[_Drawn]] | None = None,
    ) -> None:
        self._delegate = delegate
        self._pseudonym_of = pseudonyms.of if pseudonyms.secret else None
        self._on_stored = on_stored
        self._snapshots = snapshots
        self._store = store
        self._uniform = random.random
        self._random_bytes = random_pieces(RANDOM_BYTES)

    async def choose(self, request: ChooseRequest) -> _Drawn:
        """A decision for each slot, and their offers. There are none if the key had these."""
        name, replaces, kept, distribution = request.experiment, b"", None, None
        snapshot = self._snapshots.recent(name) or await self._snapshots.refresh(name)
        if request.slots and self._delegate and snapshot.work_for(request) > _MOST_WORK:
            return await self._delegate(request)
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
            page = self._draw(request, snapshot, distribution, chooser.source)
            offers: Sequence[PackedOffer] = distribution.offers
            if kept and _still_fits(kept.page, distribution, chooser.source):
                page, offers = await self._again(request, snapshot, chooser, distribution, kept)
            reply = await self._store.add(page, offers, replaces)
            if reply == STORED:
                self._on_stored(name)
                return page, offers
            if reply == DRAW_AGAIN:
                snapshot, distribution = await self._snapshots.refresh(name), None
                continue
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
        return (self._snapshots.recent(name) or await self._snapshots.refresh(name)).stored.config

    def _draw(
        self, request: ChooseRequest, snapshot: Snapshot, distribution: Distribution, source: Source
    ) -> list[Decision]:
        version, low, high, default, window_us, aggregation, clips, is_sticky = snapshot.terms
        token = make_token(snapshot.closes_at_us(), next(self._random_bytes))
        teaches = snapshot.teaches and source in ("drawn", "baseline")
        context = to_json(request.context) if request.context else b"{}"
        name, key, unit, deferred = request.experiment, request.key, request.unit, request.deferred
        if unit and self._pseudonym_of:
            unit = self._pseudonym_of(unit)
        sticky = sticky_digest(unit) if unit and is_sticky and source != "baseline" else b""
        page: list[Decision] = []
        marginals = distribution.marginals
        for at, place in enumerate(distribution.draw(self._uniform())):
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
                source,
                aggregation,
                clips,
                deferred or False,
                marginal.slot,
                sticky,
            )
            page.append(tuple.__new__(Decision, fields))
            context, key, unit, sticky = b"{}", None, None, b""  # stored with the first slot alone
        return page

    async def _again(
        self,
        request: ChooseRequest,
        snapshot: Snapshot,
        chooser: Chooser,
        fresh: Distribution,
        kept: Held,
    ) -> _Drawn:
        """New decisions with the arms that a sticky unit has.

        If it has yet to see them they are a copy of the draw, as the policy learns from the first
        that is shown. That needs every arm that it could have given to be eligible still, or the
        copies would be a selection of the draws, and their propensities false.
        """
        certain = chooser.repeat(request, fresh, kept.page)
        if kept.by == "unseen" and (earlier := await self._store.read(kept.page[0])):
            page = self._draw(request, snapshot, certain, chooser.source)
            if _same_policies((page, certain.offers), earlier) and _all_fit(
                earlier, request, fresh
            ):
                names, pairs = _OF_THE_DRAW.split(), zip(page, earlier[0], strict=True)
                copies = [new._replace(**{n: getattr(old, n) for n in names}) for new, old in pairs]
                return copies, earlier[1]
        source: Source = "holdout" if chooser.source == "holdout" else "repeat"
        page = self._draw(request, snapshot, certain, source)
        if kept.by == "unit":  # Its time runs from the draw, so it is not bound again.
            page[0] = page[0]._replace(sticky=b"")
        return page, certain.offers


def _still_fits(page: Sequence[Decision], fresh: Distribution, source: Source) -> bool:
    """Whether a sticky unit keeps its arms: they are eligible, and it is in the same group."""
    was_held_out, is_held_out = page[0].source == "holdout", source == "holdout"
    if was_held_out != is_held_out or not fresh.allows(page):
        return False
    # A holdout's policy is a promise, so a change to it reaches those who had the earlier one.
    marginal = fresh.marginals[0]
    is_plain_holdout = is_held_out and marginal.slot is None
    return not is_plain_holdout or marginal.probabilities[marginal.arm_set.places[page[0].arm]] > 0


def _all_fit(earlier: _Drawn, request: ChooseRequest, fresh: Distribution) -> bool:
    """Whether any outcome of an earlier draw would be allowed in this request."""
    if any(unpack_offer(offer.record).catalogue for offer in earlier[1]):  # It lists only some.
        narrowed = any(slot.pin or slot.exclude for slot in request.listed_slots)
        return request.arms is None and not (request.exclude or narrowed)
    pairs = zip(earlier[1], fresh.marginals, strict=True)
    return all(marginal.arm_set.places.keys() >= set(arms_of(offer)) for offer, marginal in pairs)


def _same_policies(*draws: _Drawn) -> bool:
    offers = [(page[0].version, unpack_offer(offers[0].record)) for page, offers in draws]
    return len({(version, one.model, one.challenger_model) for version, one in offers}) == 1
