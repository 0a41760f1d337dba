"""Sticky units' draws: where each came from, and whether a unit keeps the arms that it has."""

from collections.abc import Sequence

from propense.domain.decision import SIDES, Decision, Source
from propense.domain.stays import UNKNOWN_POLICY, Origin, challenger_weight, pack_chances
from propense.serving.distributions import Distribution
from propense.serving.policies import ServedPolicies
from propense.store.decisions.writes import Held
from propense.store.experiments.reading import StoredExperiment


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
            first.prior,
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
        if marginal.slot is not None or held.page[0].arm not in marginal.arm_set.places:
            return True
        return bool(marginal.probabilities[marginal.arm_set.places[held.page[0].arm]] > 0)

    def _is_withdrawn(self, origin: Origin) -> bool:
        withdrawn = self._stored.withdrawn
        if origin.policy == UNKNOWN_POLICY:  # A stay from before an upgrade may be any policy's.
            return origin.version <= max(withdrawn.values(), default=0)
        return origin.version <= withdrawn.get(origin.policy, 0)
