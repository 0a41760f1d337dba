"""An experiment's policies, with the trained models that they name loaded."""

from collections.abc import Mapping, Sequence

from pydantic_core import to_json

from propense.domain.experiment import ExperimentConfig
from propense.serving.distribution import mixture
from propense.serving.listing import Listing
from propense.serving.menus import Menu, Menus
from propense.serving.odds import ContextualScorer, CountingScorer
from propense.serving.recommender import Recommender
from propense.store.experiments import State
from propense.store.records import Slate
from propense_policies import ContextualPolicy, CountingPolicy
from propense_policies.rules.base import Policy
from propense_policies.rules.model_policy import ModelPolicy
from propense_policies.state.linear.predictor import Predictor
from propense_policies.trained.file import digest_of, load_model
from propense_policies.trained.shortlists import LISTED
from propense_policies.visits import Item

Scorer = CountingScorer | ContextualScorer | Recommender


class Lineup:
    """Champion and challenger choose among the same arms. With `files`, build it in a thread."""

    def __init__(self, config: ExperimentConfig, files: Mapping[str, bytes]) -> None:
        self._config = config
        self.share = config.challenger.share if config.challenger else 0.0
        self.digests = {name: digest_of(file) for name, file in files.items()}
        models = {name: load_model(file) for name, file in files.items()}
        self.usual = [Item(arm, config.arm_features.get(arm, {})) for arm in config.arm_ids]
        if config.catalogue_model:
            self.usual = list(models[config.catalogue_model].catalogue)
        self._recommenders: dict[Policy, Recommender] = {
            policy: Recommender(policy, models[policy.name], self.usual, config.floor)
            for policy in config.policies
            if isinstance(policy, ModelPolicy)
        }
        self.listing = None
        if config.has_only_models and len(self.usual) > LISTED:
            recommenders = [self._recommenders[policy] for policy in config.policies]
            self.listing = Listing(self.usual, recommenders, self.share)

    def new_menus(self) -> Menus:
        names = [p.name if isinstance(p, ModelPolicy) else "" for p in self._config.policies]
        return Menus(self._config, self.usual, [self.digests.get(name) for name in names])

    def scorers(self, state: State, predictor: Predictor | None) -> list[Scorer]:
        scorers: list[Scorer] = []
        for policy in self._config.policies:
            if isinstance(policy, CountingPolicy):
                scorers.append(CountingScorer(policy, state))
            elif isinstance(policy, ContextualPolicy):
                assert predictor is not None
                scorers.append(ContextualScorer(policy, predictor, self._config.floor))
            else:
                scorers.append(self._recommenders[policy])
        return scorers

    async def odds_without_context(
        self, state: State, predictor: Predictor | None, played: Sequence[str]
    ) -> dict[str, float]:
        """Over the usual arms or, if there are none, those that were `played`."""
        features = dict(self.usual) or {arm: {} for arm in played}
        if not features:
            return {}
        menu = Menu(tuple(features), features, Slate.of(to_json(list(features))))
        parts = [await scorer.score(menu, {}) for scorer in self.scorers(state, predictor)]
        return dict(zip(menu.arms, mixture(parts, self.share).tolist(), strict=True))
