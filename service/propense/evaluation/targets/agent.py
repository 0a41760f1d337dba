"""The service's own policies as targets, through the agents that serve them."""

from propense.domain.errors import SpecError
from propense.evaluation.block import Block
from propense.evaluation.targets.base import Target, TargetChoice
from propense_policies.agent import Agent, LearningAgent
from propense_policies.visits import Feedback


class AgentTarget(Target):
    """An agent that learns from the log's rows, at each refit from those that it has observed."""

    def __init__(self, spec: str, agent: Agent) -> None:
        self._spec = spec
        self._agent = agent
        self._observed: list[Feedback] = []
        self.learns = isinstance(agent, LearningAgent)
        self._needs_times = isinstance(agent, LearningAgent) and bool(agent.state.forgetting)

    def choose(self, block: Block) -> TargetChoice:
        return TargetChoice.of(block, self._agent.probabilities(block.visits))

    def observe(self, block: Block) -> None:
        if self._needs_times and block.timestamp is None:
            raise SpecError(self._spec, "a half-life needs a log with timestamps")
        if self.learns:
            self._observed.append(block.feedback)

    def refit(self) -> None:
        if self._observed:
            feedback, self._observed = Feedback.join(self._observed), []
            times_s = feedback.decided_at_s
            self._agent.learn(feedback, 0.0 if times_s is None else float(times_s.max()))
