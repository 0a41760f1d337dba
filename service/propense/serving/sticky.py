"""Sticky units' draws: where each came from, and whether a unit keeps the arms that it has."""

from collections.abc import Sequence

from propense.domain.decision import SIDES, Decision, Source
from propense.domain.messages import ChooseRequest
from propense.domain.stays import UNKNOWN_POLICY, Origin, challenger_weight, pack_chances
from propense.serving.distributions import Distribution
from propense.serving.policies import ServedPolicies
from propense.store.decisions.records import PackedOffer, arms_of, unpack_offer
from propense.store.decisions.writes import Held
from propense.store.experiments.reading import StoredExperiment

Drawn = tuple[list[Decision], Sequence[PackedOffer]]

# What a copy takes from the draw that it shares.
_OF_THE_DRAW = """arm propensity offer probabilities champion_propensity challenger_propensity"""


class StickyDraws:
    """The rules for sticky units under one version of an experiment."""

    def __init__(self, stored: StoredExperiment, policies: ServedPolicies) -> None:
        self._stored, self._policies = stored, policies

    def origin_of(self, page: Sequence[Decision], distribution: Distribution) -> Origin:
        """The origin of the stay that this fresh draw would start."""
        first, policies, chances = page[0], self._policies, b""
        if first.source == "holdout":
            return Origin(first.token, first.version, side=SIDES.index("holdout"))
        if first.slot is None and self._stored.config.treats_visitors_alike:
            chances = pack_chances(distribution.marginals[0].arm_set.arms, first.probabilities)
        return Origin(
            first.token,
            first.version,
            policies.checksums[first.drawn_by == "challenger"],
            policies.models_checksum,
            SIDES.index(first.drawn_by),
            challenger_weight(page, policies.share) if first.drawn_by else 1.0,
            chances,
        )

    def keeps(self, held: Held, fresh: Distribution, source: Source) -> bool:
        """Whether a unit keeps its arms: they are eligible, and its group and policy stand."""
        was_held_out, is_held_out = held.page[0].source == "holdout", source == "holdout"
        if was_held_out != is_held_out or not fresh.allows(held.page):
            return False
        if not is_held_out:
            return not self._is_withdrawn(held.origin)
        # A holdout's policy is a promise, so a change to it reaches those who had the earlier one.
        marginal = fresh.marginals[0]
        if marginal.slot is not None:
            return True
        return bool(marginal.probabilities[marginal.arm_set.places[held.page[0].arm]] > 0)

    def _is_withdrawn(self, origin: Origin) -> bool:
        withdrawn = self._stored.withdrawn
        if origin.policy == UNKNOWN_POLICY:  # It may have been any.
            return origin.version <= max(withdrawn.values(), default=0)
        return origin.version <= withdrawn.get(origin.policy, 0)


def as_copy(
    new: Drawn, earlier: Drawn, request: ChooseRequest, fresh: Distribution
) -> Drawn | None:
    """The `new` page as a copy of a draw that its unit has yet to see, if it can be one.

    The policy learns from the first copy that is shown. So every arm that the draw could have given
    must still be eligible, or the copies would be a selection and their propensities false.
    """
    if not (_same_policies(new, earlier) and _all_fit(earlier, request, fresh)):
        return None
    names, pairs = _OF_THE_DRAW.split(), zip(new[0], earlier[0], strict=True)
    return [one._replace(**{n: getattr(old, n) for n in names}) for one, old in pairs], earlier[1]


def _all_fit(earlier: Drawn, request: ChooseRequest, fresh: Distribution) -> bool:
    """Whether any outcome of an earlier draw would be allowed in this request."""
    if any(unpack_offer(offer.record).catalogue for offer in earlier[1]):  # It lists only some.
        narrowed = any(slot.pin or slot.exclude for slot in request.listed_slots)
        return request.arms is None and not (request.exclude or narrowed)
    pairs = zip(earlier[1], fresh.marginals, strict=True)
    return all(marginal.arm_set.places.keys() >= set(arms_of(offer)) for offer, marginal in pairs)


def _same_policies(*draws: Drawn) -> bool:
    offers = [(page[0].version, unpack_offer(offers[0].record)) for page, offers in draws]
    return len({(version, one.model, one.challenger_model) for version, one in offers}) == 1
