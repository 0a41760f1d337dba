"""Learning: the sums from which a ridge regression for each arm is solved."""

from dataclasses import dataclass, field

import numpy as np

from propense_policies.base import Floats
from propense_policies.linear.encoder import Encoder, Sparse
from propense_policies.linear.predictor import Predictor
from propense_policies.linear.shared import FEATURE_SLOTS, SharedRegression
from propense_policies.situations import Lessons, in_use, sums_by

CONTEXT_SLOTS = 128
MAX_ARMS = 1024
RIDGE = 1.0


@dataclass
class ArmSums:
    """With x the encoded context, z the encoded features and r the reward."""

    gram: Floats  # Σ x xᵀ
    moment: Floats  # Σ r x
    features: Floats  # Σ z, which starts with the number of pulls
    squares: float = 0.0  # Σ r²
    # The inverse of the penalised gram, until the next change.
    covariance: Floats | None = None

    def grow(self, context_count: int, feature_count: int) -> None:
        if added := context_count - len(self.moment):
            self.gram, self.moment = np.pad(self.gram, (0, added)), np.pad(self.moment, (0, added))
            self.covariance = None
        if added := feature_count - len(self.features):
            self.features = np.pad(self.features, (0, added))


@dataclass
class LinearModel:
    """Its size is bounded: past MAX_ARMS, the arm that has gone longest unplayed is dropped."""

    context: Encoder = field(default_factory=lambda: Encoder(CONTEXT_SLOTS))
    features: Encoder = field(default_factory=lambda: Encoder(FEATURE_SLOTS))
    shared: SharedRegression = field(default_factory=SharedRegression)
    # From the least to the most recently played.
    arms: dict[str, ArmSums] = field(default_factory=dict)

    def learn(self, lessons: Lessons) -> None:
        used_contexts, context_of = in_use(lessons.context_of, len(lessons.contexts))
        used_items, item_of = in_use(lessons.item_of, len(lessons.items))
        items = [lessons.items[place] for place in used_items]
        contexts = Sparse.of([lessons.contexts[place] for place in used_contexts])
        features = Sparse.of([item.features for item in items])
        reassigned = (
            self.features.observe(features, sums_by(item_of, lessons.pulls)),
            self.context.observe(contexts, sums_by(context_of, lessons.pulls)),
        )
        self.fit_slots()
        if any(reassigned):
            self._forget(*reassigned)

        # Rows with the same item and context are learned as one, and come out sorted by item.
        pairs, pair_of = in_use(
            item_of * contexts.row_count + context_of, len(items) * contexts.row_count
        )
        item_of, context_of = np.divmod(pairs, contexts.row_count)
        pulls, rewards, squares = (
            sums_by(pair_of, values) for values in (lessons.pulls, lessons.rewards, lessons.squares)
        )
        x = self.context.frozen().encode(contexts)[context_of]
        z = self.features.frozen().encode(features)
        if z.shape[1] > 1:
            self.shared.learn(z[item_of], x, pulls, rewards)
        ends = np.cumsum(np.bincount(item_of)).tolist()
        for item, vector, rows in zip(items, z, map(slice, [0, *ends], ends), strict=False):
            count = pulls[rows].sum()
            if sums := self._sums_of(item.id, create=count > 0):
                sums.gram += (x[rows].T * pulls[rows]) @ x[rows]
                sums.moment += rewards[rows] @ x[rows]
                sums.features += count * vector
                sums.squares += float(squares[rows].sum())
                sums.covariance = None

    def _sums_of(self, arm: str, create: bool) -> ArmSums | None:
        sums = self.arms.pop(arm, None)
        if sums is None and create:
            sums = self._unplayed()
            if len(self.arms) == MAX_ARMS:
                del self.arms[next(iter(self.arms))]
        if sums:
            self.arms[arm] = sums
        return sums

    def _unplayed(self) -> ArmSums:
        size = len(self.context.keys)
        return ArmSums(np.zeros((size, size)), np.zeros(size), np.zeros(len(self.features.keys)))

    def fit_slots(self) -> None:
        """Make room in every sum for the slots that the encoders have now."""
        self.shared.grow(len(self.features.keys), len(self.context.keys))
        for sums in self.arms.values():
            sums.grow(len(self.context.keys), len(self.features.keys))

    def _forget(self, feature_slots: list[int], context_slots: list[int]) -> None:
        self.shared.forget(feature_slots, context_slots)
        for sums in self.arms.values():
            sums.gram[context_slots] = sums.gram[:, context_slots] = 0.0
            sums.moment[context_slots] = sums.features[feature_slots] = 0.0
            sums.covariance = None

    def predictor(self) -> Predictor:
        """A copy of what has been learned, solved. Later lessons do not change it."""
        arms = [*self.arms.values(), self._unplayed()]
        penalty = RIDGE * np.eye(len(self.context.keys))
        for sums in arms:
            if sums.covariance is None:
                sums.covariance = np.linalg.inv(sums.gram + penalty).astype(np.float64)
        covariance = np.array([sums.covariance for sums in arms])
        moments = np.array([sums.moment for sums in arms])
        feature_sums = np.array([sums.features for sums in arms])
        weights = np.matvec(covariance, moments)
        # One imagined coin flip keeps the noise from starting at zero.
        residual = max(sum(sums.squares for sums in arms) - np.vdot(weights, moments), 0.0)
        noise = float(np.sqrt((residual + 0.25) / (feature_sums[:, 0].sum() + 1)))

        shared = None
        if len(self.features.keys) > 1:
            # What the shared model says of an arm's usual features is the prior mean of the arm's
            # own regression. Only the difference from it is kept, to add to the shared prediction.
            shared = self.shared.solve(RIDGE)
            prior = feature_sums / np.maximum(feature_sums[:, :1], 1e-300) @ shared
            weights += RIDGE * np.matvec(covariance, prior) - prior
        places = {arm: place for place, arm in enumerate(self.arms)}
        return Predictor(
            self.context.frozen(),
            self.features.frozen(),
            places,
            weights,
            covariance,
            shared,
            noise,
        )
