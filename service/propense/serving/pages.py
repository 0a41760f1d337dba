"""Draws a request's arms, and writes them out as a decision for each slot."""

from collections.abc import Sequence
from random import Random

from msgspec.json import encode as to_json

from propense.domain.decision import (
    RANDOM_BYTES,
    SIDES,
    Contestant,
    Decision,
    Source,
    make_mark,
    make_token,
)
from propense.domain.stays import Origin
from propense.domain.units import Pseudonyms, sticky_digest
from propense.serving.distributions import Distribution
from propense.serving.people import Visitor
from propense.serving.snapshots import Snapshot
from propense.store.decisions.writes import Held, random_pieces


class Pages:
    """Makes one worker's decisions. It stores nothing."""

    def __init__(self, random: Random, pseudonyms: Pseudonyms) -> None:
        self._uniform = random.random
        self._random_bytes = random_pieces(RANDOM_BYTES)
        self._pseudonym_of = pseudonyms.of if pseudonyms.secret else None

    def draw(
        self, visitor: Visitor, snapshot: Snapshot, distribution: Distribution, source: Source
    ) -> list[Decision]:
        """A fresh draw. If its unit is sticky, it starts a stay."""
        if snapshot.share is not None and source == "drawn":
            places, drawn_by = distribution.draw_in_trial(self._uniform, snapshot.share)
        else:
            places, drawn_by = distribution.draw(self._uniform()), None
        marks = snapshot.marks["holdout" if source == "holdout" else drawn_by]
        mark = marks[visitor.request.unit is not None]
        page = self._page(visitor, snapshot, distribution, source, places, mark, drawn_by, None)
        if snapshot.sticky and visitor.request.unit and source != "baseline":
            return _in_stay(page, snapshot.sticky.origin_of(page, distribution))
        return page

    def repeat(
        self,
        visitor: Visitor,
        snapshot: Snapshot,
        certain: Distribution,
        source: Source,
        kept: Held,
    ) -> list[Decision]:
        """Another visit of a stay, with the arms that its unit has `kept`."""
        origin, places = kept.origin, [0] * len(kept.page)
        draw_id = kept.page[0].decision_id if source == "repeat" else None
        # Its token has the draw's mark. If a reward for it comes late, a trial then knows whether
        # the champion or the challenger lost that reward.
        mark = make_mark(origin.version, SIDES[origin.side], has_unit=True)
        visitor = visitor._replace(prior=origin.prior)
        page = self._page(
            visitor, snapshot, certain, source, places, mark, origin.drawn_by, draw_id
        )
        return _in_stay(page, origin)

    def _page(
        self,
        visitor: Visitor,
        snapshot: Snapshot,
        distribution: Distribution,
        source: Source,
        places: Sequence[int],
        mark: bytes,
        drawn_by: Contestant | None,
        draw_id: str | None,
    ) -> list[Decision]:
        request, _, prior, entry_prior, _ = visitor
        terms, key, unit = snapshot.terms, request.key, request.unit
        if unit and self._pseudonym_of:
            unit = self._pseudonym_of(unit)
        token = make_token(snapshot.closes_at_us(), mark + next(self._random_bytes))
        context = to_json(request.context) if request.context else b"{}"
        teaches = snapshot.teaches and source in ("drawn", "baseline")
        page = []
        for at, place in enumerate(places):
            marginal = distribution.marginals[at]
            arm_set, contested = marginal.arm_set, marginal.contested
            arm = arm_set.arms[place]
            page.append(
                Decision(
                    experiment=request.experiment,
                    token=token,
                    version=terms.version,
                    propensity=marginal.probabilities.item(place),
                    reward_low=terms.reward_low,
                    reward_high=terms.reward_high,
                    default_reward=terms.default_reward,
                    window_us=terms.window_us,
                    arm=arm,
                    offer=arm_set.offer.digest,
                    probabilities=marginal.packed,
                    context=context,
                    key=key,
                    features=arm_set.features_json(place) if teaches else None,
                    champion_propensity=contested and contested[0].item(place),
                    challenger_propensity=contested and contested[1].item(place),
                    unit=unit,
                    slot_features=marginal.slot_features,
                    drawn_by=drawn_by,
                    draw_id=draw_id,
                    prior=prior,
                    entry_prior=entry_prior,
                    stays_whole=request.wants_probabilities,
                    source=source,
                    aggregation=terms.aggregation,
                    clips=terms.clips,
                    deferred=request.deferred or False,
                    slot=marginal.slot,
                )
            )
            # These are stored with the first slot alone.
            context, key, unit, drawn_by, draw_id = b"{}", None, None, None, None
            prior = entry_prior = None
        return page


def _in_stay(page: list[Decision], origin: Origin) -> list[Decision]:
    first, *others = page
    assert first.unit is not None
    return [first._replace(sticky=sticky_digest(first.unit) + origin.pack()), *others]
