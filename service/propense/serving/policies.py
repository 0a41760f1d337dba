"""An experiment's champion and challenger, as a worker serves them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np
from pydantic_core import to_json

from propense.domain.decision import Offer
from propense.domain.experiment import ExperimentConfig, Holdout, policy_checksum
from propense.domain.messages import ChooseRequest
from propense.domain.stays import checksum
from propense.domain.validation import JsonObject
from propense.serving.arm_sets import ArmSet, ArmSets
from propense.serving.catalogue import LargeCatalogue
from propense.serving.distributions import Distribution, mixture
from propense.serving.scorers import BatchScorer, CachedScorer
from propense.store.decisions.records import PackedOffer, pack_offer
from propense_policies.agent import LearningAgent
from propense_policies.caps import Capped, Pace
from propense_policies.catalogue.candidates import Source
from propense_policies.catalogue.items import Catalogue
from propense_policies.features.fields import fields_of
from propense_policies.rules.auto import Auto
from propense_policies.rules.base import LearningPolicy, Policy
from propense_policies.rules.fixed import Fixed
from propense_policies.rules.model_policy import ModelPolicy
from propense_policies.rules.popular import Popular
from propense_policies.rules.scores import Scores
from propense_policies.state.base import PolicyState
from propense_policies.state.offered import Offered
from propense_policies.trained.agent import TrainedAgent
from propense_policies.trained.model import digest_of, load_model
from propense_policies.trained.shortlists import LISTED

Scorer = CachedScorer | BatchScorer


class ServedPolicies:
    """The policies of one configuration, with the trained models in `files` loaded.

    Loading is slow, so with files, build it in a thread. `usual` replaces the configured arms.
    """

    def __init__(
        self,
        config: ExperimentConfig,
        files: Mapping[str, bytes],
        usual: dict[str, JsonObject] | None = None,
        holdout_share: float | None = None,  # where these are a holdout's
    ) -> None:
        self._config = config
        self.floor, self.blocked = config.floor, frozenset(config.blocked)
        self.share = config.challenger.share if config.challenger else 0.0
        self.digests = {name: digest_of(file) for name, file in files.items()}
        models = {name: load_model(file) for name, file in files.items()}
        self.usual = usual or {arm: config.arm_features.get(arm, {}) for arm in config.arm_ids}
        if config.catalogue_model:
            catalogue = models[config.catalogue_model].catalogue
            self.usual = {arm: dict(features) for arm, features in catalogue}
        trained: dict[Policy, TrainedAgent] = {
            p: TrainedAgent(models[p.name], config.floor, np.random.default_rng(), p.stages, p.sets)
            for p in config.policies
            if isinstance(p, ModelPolicy)
        }
        self._trained = trained
        for agent in trained.values() if config.catalogue else ():
            agent.prepare()
        self._of_trained = {policy: BatchScorer(one, slow=True) for policy, one in trained.items()}
        self.named_arms = [
            arm for p in config.policies if isinstance(p, Fixed) for arm in p.named_arms
        ]
        # On a catalogue, `auto` has a slot add the same to every item.
        self.rank_slots_alike = bool(config.catalogue and not config.share_caps) and all(
            isinstance(one, Auto | Popular | Scores) for one in config.policies
        )
        self.catalogue = None
        if config.has_only_models and len(self.usual) > LISTED:
            retrievers = [trained[policy].retriever_for for policy in config.policies]
            self.catalogue = LargeCatalogue(self.usual, retrievers, config, self.offer)

        champion, challenger = config.policy, config.challenger
        self._new_offer = partial(
            Offer,
            policy=champion.type,
            policy_parameters=to_json(champion, exclude={"type"}),
            floor=config.floor,
            model=self._digest_of(champion),
            challenger=to_json(challenger.policy) if challenger else None,
            challenger_model=self._digest_of(challenger.policy) if challenger else None,
            challenger_share=self.share if challenger else None,
            metric_definitions=config.metrics_json,
            challenger_method=challenger.method if challenger else None,
            sticky_s=config.sticky_s,
            holdout_share=config.holdout.share if config.holdout else holdout_share,
            caps=to_json(config.caps) if config.caps else None,
            window_s=config.longest_window_s,
        )
        # Each policy keeps to the caps by itself, so that neither takes from the other.
        shares = config.share_caps.items()
        self._paces = [{arm: Pace(share) for arm, share in shares} for _ in config.policies]
        # As a stay's origin has them.
        self.checksums = list(map(policy_checksum, config.policies))
        self.models_checksum = checksum(*map(self._digest_of, config.policies))
        self.holdout = self._for_holdout(config.holdout) if config.holdout else None

    def _for_holdout(self, holdout: Holdout) -> "ServedPolicies":
        policy = holdout.policy
        plain = {"policy": policy, "floor": 0.0, "challenger": None, "holdout": None}
        usual = self.usual
        # Listing a large catalogue in every decision would take far more than the arms that matter.
        if self.catalogue and isinstance(policy, Fixed) and policy.named_arms:
            usual = {arm: usual.get(arm, {}) for arm in policy.named_arms}
        return ServedPolicies(self._config.model_copy(update=plain), {}, usual, holdout.share)

    def _digest_of(self, policy: Policy) -> str | None:
        return self.digests[policy.name] if isinstance(policy, ModelPolicy) else None

    def offer(
        self, arms: Sequence[str], features: Mapping[str, JsonObject], **more: Any
    ) -> PackedOffer:
        return pack_offer(self._new_offer(arms, msgspec.json.encode(features), **more))

    def sources(self, catalogue: Catalogue, request: ChooseRequest) -> list[tuple[str, Source]]:
        """Each trained model's generator, as a retriever of this request's candidates."""
        context = fields_of(request.context or {}) if self._trained else {}
        return [("model", agent.source(catalogue, context)) for agent in self._trained.values()]

    def new_arm_sets(self) -> ArmSets:
        scored = {policy.field for policy in self._config.policies if isinstance(policy, Scores)}
        return ArmSets(self.usual, self.offer, scored, self.blocked)

    def scorers(self, states: Sequence[PolicyState]) -> list[Scorer]:
        """A scorer for each policy. One that learns goes by the state of its kind."""
        state_of = {type(state): state for state in (*states, Offered())}
        scorers: list[Scorer] = []
        for policy, paces in zip(self._config.policies, self._paces, strict=True):
            if isinstance(policy, LearningPolicy):
                agent = LearningAgent(policy, self.floor, state_of[policy.state_type])
                if paces:
                    scorers.append(BatchScorer(Capped(agent, self.floor, paces)))
                elif agent.state.uses_context:
                    scorers.append(BatchScorer(agent))
                else:
                    scorers.append(
                        CachedScorer(agent, reads_features=isinstance(policy, Scores | Popular))
                    )
            elif paces:
                scorers.append(BatchScorer(Capped(self._trained[policy], self.floor, paces), True))
            else:
                scorers.append(self._of_trained[policy])
        return scorers

    def note_draw(self, distribution: Distribution, draws: int) -> None:
        """Counts a draw against the caps on shares. −1 takes it back."""
        for side, paces in enumerate(self._paces):
            for arm, pace in paces.items():
                pace.note_draw(distribution.chance_of(arm, side), draws)

    async def probabilities_without_context(
        self, states: Sequence[PolicyState], played: Sequence[str]
    ) -> dict[str, float]:
        """The probability of each usual arm or, if there are none, of each that was `played`."""
        listed = self.usual or {arm: {} for arm in played}
        features = {arm: own for arm, own in listed.items() if arm not in self.blocked}
        if not features or self._config.catalogue:
            return {}
        arm_set = ArmSet(tuple(features), features, self.offer(list(features), {}))
        parts = [await scorer.score(arm_set, {}) for scorer in self.scorers(states)]
        return dict(zip(arm_set.arms, mixture(parts, self.share).tolist(), strict=True))
