"""What learns from earlier rows: the service's own policies, and the model of reward."""

from propense.evaluation.block import Block
from propense.evaluation.targets.base import Choice, Target
from propense_policies.base import Floats
from propense_policies.learners import Learner
from propense_policies.linear.model import LinearModel
from propense_policies.situations import Lessons


class Learning(Target):
    learns = True

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._observed: list[Lessons] = []

    def choose(self, block: Block) -> Choice:
        return Choice.of(block, self._learner.probabilities(block.situations))

    def observe(self, block: Block) -> None:
        self._observed.append(block.lessons)

    def refit(self) -> None:
        if self._observed:
            self._learner.learn(Lessons.join(self._observed))
            self._observed.clear()


class RewardModel:
    """Predicts each eligible arm's reward, from the periods that have ended."""

    def __init__(self) -> None:
        self._model = LinearModel()
        self._predictor = self._model.predictor()
        self._observed: list[Lessons] = []

    def predict(self, block: Block) -> Floats:
        self._observed.append(block.lessons)
        return self._predictor.means(block.situations).clip(0, 1)

    def refit(self) -> None:
        self._model.learn(Lessons.join(self._observed))
        self._observed.clear()
        self._predictor = self._model.predictor()
