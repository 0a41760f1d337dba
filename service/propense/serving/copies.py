"""Deferred decisions of a sticky unit that has yet to see its draw, each of which copies it."""

from collections.abc import Sequence

from propense.domain.decision import Decision
from propense.domain.messages import ChooseRequest
from propense.serving.distributions import Distribution
from propense.store.decisions.records import PackedOffer, arms_of, unpack_offer

Drawn = tuple[list[Decision], Sequence[PackedOffer]]

# What a copy takes from the draw that it shares.
_OF_THE_DRAW = """arm propensity offer probabilities features champion_propensity
    challenger_propensity"""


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
    """Whether every arm that an earlier draw could have given is eligible in this request."""
    if any(unpack_offer(offer.record).catalogue for offer in earlier[1]):  # It lists only some.
        narrowed = any(slot.pin or slot.exclude for slot in request.listed_slots)
        return request.arms is None and not (request.exclude or narrowed)
    pairs = zip(earlier[1], fresh.marginals, strict=True)
    return all(all(map(one.arm_set.includes, arms_of(offer))) for offer, one in pairs)


def _same_policies(*draws: Drawn) -> bool:
    offers = [(page[0].version, unpack_offer(offers[0].record)) for page, offers in draws]
    return len({(version, one.model, one.challenger_model) for version, one in offers}) == 1
