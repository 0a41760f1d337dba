"""The state of the linear policies: running sums of all their rows, and the ridge of those."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.reward_models.base import Predictions
from propense_policies.reward_models.report import ModelReport
from propense_policies.reward_models.ridge.model import Ridge
from propense_policies.reward_models.ridge.sums import RIDGE, RidgeSums
from propense_policies.state.base import ContextualState
from propense_policies.state.pending import unrewarded
from propense_policies.state.sole_units import SoleUnits
from propense_policies.visits import Feedback, VisitBatch


@dataclass(eq=False)
class Summed(ContextualState):
    """A model that needs no examples, since each row is added to its sums as it comes."""

    sums: RidgeSums = field(default_factory=RidgeSums)
    sole_units: SoleUnits = field(default_factory=SoleUnits)
    _model: Ridge | None = None

    def add(self, feedback: Feedback) -> None:
        self._model, known = None, set(self.sums.context.keys)
        self.sums.add(feedback)
        self.sole_units.update(known, self.sums.context, feedback)

    def fade(self, factor: float) -> None:
        self._model = None
        self.sums.fade(factor)

    def erase(self, units: Collection[int]) -> None:
        self._model = None
        self.sole_units.erase(units, self.sums.context)

    @property
    def model(self) -> Ridge:
        """It is solved when it is first asked for after a change."""
        self._model = self._model or Ridge.solved(self.sums, self.reward_range, self.default_reward)
        return self._model

    def means(self, visits: VisitBatch) -> Floats:
        return self.model.means(visits)

    def explain(self) -> ModelReport:
        pulls = sum(float(one.features[0]) for one in self.sums.arms.values())
        return self.model.explain().model_copy(update={"pulls": pulls})

    def estimates(self, visits: VisitBatch) -> Predictions:
        model = self.model
        predictions = model.predict(visits)
        if self.pending is None or not self.pending.total():
            return predictions
        may_wait = unrewarded(model.totals, self.default_reward)
        places = [model.places.get(item.id, -1) for item in visits.items]
        waiting = np.minimum(self.pending.of(visits.items), may_wait[places])
        pulls, waiting = model.totals[0][places][visits.candidates], waiting[visits.candidates]
        # Pending pulls were summed at the default reward, which drags predictions towards it. So an
        # arm's distance from the default is scaled by its pulls over its settled pulls, as if its
        # pending ones had the same contexts as the rest. Its prior, the overall mean, is too.
        all_waiting = min(self.pending.total(), may_wait.sum())
        overall = (model.total_pulls + RIDGE) / (model.total_pulls - all_waiting + RIDGE)
        own = (pulls + RIDGE) / (pulls - waiting + RIDGE)
        low, high = self.reward_range
        default = (self.default_reward - low) / (high - low)
        from_prior = (overall - 1) * (model.overall - default) * RIDGE / (pulls + RIDGE)
        mean = default + own * (predictions.mean - default + from_prior)
        return replace(
            predictions, mean=mean, deviation=predictions.deviation * np.sqrt(own * overall)
        )
