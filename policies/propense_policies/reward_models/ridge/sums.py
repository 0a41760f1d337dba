"""The sums from which a ridge regression for each arm is solved."""

from dataclasses import dataclass, field, replace

import numpy as np

from propense_policies import head_start
from propense_policies.arrays import Floats, in_use, pick, sums_by
from propense_policies.features.growing import GrowingVocabulary
from propense_policies.reward_models.ridge.shared import FEATURE_SLOTS, SharedRegression
from propense_policies.visits import Feedback, Item, features_of, ids_of

CONTEXT_SLOTS = 128
MAX_ARMS = 1024
RIDGE = 3.0
# An arm's head start is summed as another arm, whose id has this prefix. No real id is so long.
_HEAD_START = "head start".ljust(257)


@dataclass
class ArmSums:
    """One arm's sums, with x the encoded context, z the encoded features and r the reward."""

    gram: Floats  # Σ x xᵀ
    moment: Floats  # Σ r x
    features: Floats  # Σ z, which starts with the number of pulls
    squares: float = 0.0  # Σ r²
    covariance: Floats | None = None  # the inverse of the penalised gram, until the next change
    saved: bool = False  # whether a store has these sums as they stand

    def inverse(self) -> Floats:
        if self.covariance is None:
            penalised = self.gram + RIDGE * np.eye(len(self.gram))
            self.covariance = np.linalg.inv(penalised).astype(np.float64)
        return self.covariance

    def mark_changed(self) -> None:
        self.covariance, self.saved = None, False

    def plus(self, other: "ArmSums", weight: float) -> "ArmSums":
        names = "gram", "moment", "features", "squares"
        return ArmSums(*(getattr(self, name) + weight * getattr(other, name) for name in names))

    def grow(self, context_count: int, feature_count: int) -> None:
        if added := context_count - len(self.moment):
            self.gram, self.moment = np.pad(self.gram, (0, added)), np.pad(self.moment, (0, added))
            self.covariance = None
        if added := feature_count - len(self.features):
            self.features = np.pad(self.features, (0, added))


@dataclass(eq=False)
class RidgeSums:
    """The sums of each arm's regression, and of the one that they share.

    Their size is bounded: past MAX_ARMS, the arm that has gone longest unplayed is dropped.
    """

    context: GrowingVocabulary = field(default_factory=lambda: GrowingVocabulary(CONTEXT_SLOTS))
    features: GrowingVocabulary = field(default_factory=lambda: GrowingVocabulary(FEATURE_SLOTS))
    shared: SharedRegression = field(default_factory=SharedRegression)
    # From the least to the most recently played.
    arms: dict[str, ArmSums] = field(default_factory=dict)

    def add(self, feedback: Feedback) -> None:
        if feedback.is_head_start is not None and feedback.is_head_start.any():
            given = [Item(_HEAD_START + arm, features) for arm, features in feedback.items]
            item_of = feedback.item_of + len(given) * feedback.is_head_start
            feedback = replace(feedback, items=[*feedback.items, *given], item_of=item_of)
        used_contexts, context_of = in_use(feedback.context_of, len(feedback.contexts))
        used_items, item_of = in_use(feedback.item_of, len(feedback.items))
        items = pick(feedback.items, used_items)
        contexts = self.context.terms(pick(feedback.contexts, used_contexts))
        features = self.features.terms(features_of(items))
        of_items = features, sums_by(item_of, feedback.pulls)
        of_contexts = contexts, sums_by(context_of, feedback.pulls)
        reassigned = self.features.observe(*of_items), self.context.observe(*of_contexts)
        self.fit_slots()
        if any(reassigned):
            self._clear_slots(*reassigned)
        self._rebase(self.features.rescale(*of_items), self.context.rescale(*of_contexts))

        # Rows with the same item and context are learned as one, and come out sorted by item.
        pairs, pair_of = in_use(
            item_of * contexts.row_count + context_of, len(items) * contexts.row_count
        )
        item_of, context_of = np.divmod(pairs, contexts.row_count)
        pulls, rewards, squares = (
            sums_by(pair_of, values)
            for values in (feedback.pulls, feedback.rewards, feedback.squares)
        )
        x = self.context.frozen().vectors(contexts)[context_of]
        z = self.features.frozen().vectors(features)
        if z.shape[1] > 1:
            self.shared.learn(z[item_of], x, pulls, rewards)
        ends = np.cumsum(np.bincount(item_of)).tolist()
        for arm, vector, rows in zip(ids_of(items), z, map(slice, [0, *ends], ends), strict=False):
            count = pulls[rows].sum()
            if sums := self._sums_of(arm, create=count > 0):
                sums.gram += (x[rows].T * pulls[rows]) @ x[rows]
                sums.moment += rewards[rows] @ x[rows]
                sums.features += count * vector
                sums.squares += float(squares[rows].sum())
                sums.mark_changed()

    def forget_arm(self, arm: str) -> None:
        for name in (arm, _HEAD_START + arm):
            self.arms.pop(name, None)

    def _sums_of(self, arm: str, create: bool) -> ArmSums | None:
        if not (create or arm in self.arms):
            arm = arm.removeprefix(_HEAD_START)
        sums = self.arms.pop(arm, None)
        if sums is None and create:
            sums = self.unplayed()
            if len(self.arms) == MAX_ARMS:
                del self.arms[next(iter(self.arms))]
        if sums:
            self.arms[arm] = sums
        return sums

    def unplayed(self) -> ArmSums:
        size = len(self.context.keys)
        return ArmSums(np.zeros((size, size)), np.zeros(size), np.zeros(len(self.features.keys)))

    def fit_slots(self) -> None:
        """Makes room in every sum for the slots that the encoders have now."""
        self.shared.grow(len(self.features.keys), len(self.context.keys))
        for sums in self.arms.values():
            sums.grow(len(self.context.keys), len(self.features.keys))

    def _clear_slots(self, feature_slots: list[int], context_slots: list[int]) -> None:
        self.shared.clear_slots(feature_slots, context_slots)
        for sums in self.arms.values():
            sums.gram[context_slots] = sums.gram[:, context_slots] = 0.0
            sums.moment[context_slots] = sums.features[feature_slots] = 0.0
            sums.mark_changed()

    def _rebase(self, of_features: Floats | None, of_context: Floats | None) -> None:
        """Carries the sums over to the encoders' new scales, for those that have any."""
        if of_features is None and of_context is None:
            return
        if len(self.features.keys) > 1:
            self.shared.rebase(
                np.eye(len(self.features.keys)) if of_features is None else of_features,
                np.eye(len(self.context.keys)) if of_context is None else of_context,
            )
        for sums in self.arms.values():
            if of_features is not None:
                sums.features = of_features @ sums.features
            if of_context is not None:
                sums.gram = of_context @ sums.gram @ of_context.T
                sums.moment = of_context @ sums.moment
            sums.mark_changed()

    def fade(self, factor: float) -> None:
        self.context.fade(factor)
        self.features.fade(factor)
        self.shared.gram *= factor
        self.shared.moment *= factor
        for sums in self.arms.values():
            for array in (sums.gram, sums.moment, sums.features):
                array *= factor
            sums.squares *= factor
            sums.mark_changed()
        self.arms = {arm: sums for arm, sums in self.arms.items() if sums.features[0] > 1e-6}

    def fields_left_out(self) -> list[str]:
        of_arms = self.features.fields_left_out() + ["id"] * (len(self.arms) == MAX_ARMS)
        return [*self.context.fields_left_out(), *(f"arm.{name}" for name in of_arms)]

    def trusted(self, default_reward: float) -> dict[str, ArmSums]:
        """Each arm's sums, with as much of its head start as is trusted."""
        drawn = {arm: sums for arm, sums in self.arms.items() if not arm.startswith(_HEAD_START)}
        if len(drawn) == len(self.arms):
            return drawn
        unplayed = self.unplayed()
        pairs = {
            arm: (self.arms.get(_HEAD_START + arm, unplayed), drawn.get(arm, unplayed))
            for arm in (name.removeprefix(_HEAD_START) for name in self.arms)
        }
        trust = self._trust(list(pairs.values()), default_reward)
        return {
            arm: own if given is unplayed else own.plus(given, trust)
            for arm, (given, own) in pairs.items()
        }

    def _trust(self, pairs: list[tuple[ArmSums, ArmSums]], default: float) -> float:
        """By how well a regression on each arm's head start predicts its drawn decisions."""
        penalty = RIDGE * np.eye(len(self.context.keys))
        columns = []
        for given, drawn in pairs:
            pulls, mean = drawn.features[0], given.moment[0] / max(given.features[0], 1e-300)
            fitted = given.inverse() @ (given.moment + mean * penalty[0])
            expected = drawn.gram[0] @ fitted if given.features[0] else drawn.moment[0]
            spread = given.squares - given.features[0] * mean**2
            excess = drawn.moment[0] - expected, expected - default * pulls
            columns.append((given.features[0], pulls, *excess, spread))
        given_pulls, pulls, residuals, earned, spreads = np.array(columns).T
        return head_start.trust(
            np.array([given_pulls, np.zeros(len(pairs))]),
            np.array([pulls, head_start.less_common_shift(residuals, earned * (given_pulls > 0))]),
            float(spreads.sum() / max(given_pulls.sum(), 1e-300)),
        )
