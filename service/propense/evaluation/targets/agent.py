"""What learns from earlier rows: the service's own policies, and the model of reward."""

import math

import numpy as np

from propense.domain.errors import SpecError
from propense.evaluation.block import Block
from propense.evaluation.targets.base import Choice, Target
from propense_policies.learners import Learner
from propense_policies.rules.base import Floats, fading
from propense_policies.state.linear.model import LinearModel
from propense_policies.visits import Feedback

_PERIODS_LEARNED_IN_FULL = 92  # about a million rows


class Learning(Target):
    learns = True

    def __init__(self, spec: str, learner: Learner, half_life_s: float | None) -> None:
        self._spec = spec
        self._learner = learner
        self._half_life_s = half_life_s
        self._as_of_s = -math.inf
        self._times: list[Floats] = []
        self._observed: list[Feedback] = []

    def choose(self, block: Block) -> Choice:
        return Choice.of(block, self._learner.probabilities(block.situations))

    def observe(self, block: Block) -> None:
        self._observed.append(block.lessons)
        if self._half_life_s:
            if block.timestamp is None:
                raise SpecError(self._spec, "a half-life needs a log with timestamps")
            self._times.append(block.timestamp / 1e6)

    def refit(self) -> None:
        if not self._observed:
            return
        lessons = Feedback.join(self._observed)
        if self._half_life_s:
            times = np.concatenate(self._times)
            now = max(float(times.max()), self._as_of_s)
            self._learner.fade(float(fading(now - self._as_of_s, self._half_life_s)))
            lessons, self._as_of_s = lessons.weighted(fading(now - times, self._half_life_s)), now
        self._learner.learn(lessons)
        self._observed, self._times = [], []


class RewardModel:
    """Predicts each eligible arm's reward, from the periods that have ended."""

    def __init__(self) -> None:
        self._model = LinearModel()
        self._predictor = self._model.predictor()
        self._observed: list[Feedback] = []
        self._periods = 0

    def predict(self, block: Block) -> Floats:
        # By then more rows add little, and learning costs as much as all the scoring.
        if self._periods < _PERIODS_LEARNED_IN_FULL or self._periods % 4 == 0:
            self._observed.append(block.lessons)
        return self._predictor.means(block.situations).clip(0, 1)

    def refit(self) -> None:
        self._periods += 1
        if self._observed:
            self._model.learn(Feedback.join(self._observed))
            self._observed.clear()
            self._predictor = self._model.predictor()
