"""Plays one policy through an environment, a batch of runs at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from propense.simulation.contenders import Contender
from propense.simulation.delays import DelayedRewards
from propense.simulation.environments import Environment, Stream, generator
from propense.simulation.run_log import RunLog
from propense_policies.agent import ARMS_AT_ONCE, LearningAgent
from propense_policies.arrays import Floats
from propense_policies.sampler import draw_each
from propense_policies.state.counts import ArmCounts
from propense_policies.state.pending import Pending
from propense_policies.visits import Features, Item, VisitBatch

# Bounds the memory of a batch's shuffles and waiting rewards.
_ROWS_AT_ONCE = 2_000_000
# A model is refitted when its data has grown by one part in this many.
_GROWTH_PER_REFIT = 400
_REFITS_PER_HALF_LIFE = 20
_MOST_PLAYS_PER_REFIT = 1_000


@dataclass(frozen=True)
class Runs:
    """The runs of one policy."""

    environment: Environment
    contender: Contender
    seed: int
    delay: float
    window: int  # in which a reward counts
    log: RunLog | None

    @property
    def _alone(self) -> bool:
        """Whether each run has an agent of its own, which learns after several plays at a time."""
        return self.contender.plays_alone

    @property
    def _tie(self) -> float:
        """Means that drift to a tie can differ by this much, in their last bits."""
        return 1e-14 * (self.environment.reward_range[1] - self.environment.reward_range[0])

    def batches(self, runs: int) -> list[range]:
        """Divides the runs into batches, each of which one agent plays together."""
        rows = len(self.environment.contexts) + int(min(self.delay, self.environment.horizon))
        size = max(1, min(ARMS_AT_ONCE // len(self.environment.arms), _ROWS_AT_ONCE // rows))
        if self._alone:
            size = 1
        # A logged run goes alone, so that the others need not compute their probabilities.
        starts = [0, *range(1 if self.log else size, runs, size)]
        return [range(start, stop) for start, stop in pairwise([*starts, runs])]

    def play(self, runs: range, edges: list[int]) -> Iterator[Floats]:
        """For each span between the edges, each run's reward, regret and plays of a best arm."""
        environment, contender = self.environment, self.contender
        log = self.log if runs.start == 0 else None
        choosing = generator(self.seed, Stream.CHOICES, runs.start)
        paying = generator(self.seed, Stream.REWARDS, runs.start)
        visitors = environment.visitors(self.seed, runs)
        # Each run has arms of its own, so one agent can play many runs without mixing them.
        tags = [f" {run}" for run in runs] if len(runs) > 1 else [""]
        items = [Item(arm + tag, {}) for arm in environment.arms for tag in tags]
        candidates, each_run = np.arange(len(items)).reshape(-1, len(runs)).T, np.arange(len(runs))
        visits = VisitBatch(environment.contexts, visitors[0], items, candidates)
        agent, delays = self._new_run(runs, environment.contexts, items)

        for now, end in pairwise(edges):
            sums = np.zeros((3, len(runs)))
            while now < end:
                plays = slice(now, min(now + self._stride(now), end))
                if contender.plays_alone:
                    visits = replace(visits, context_of=visitors[plays, 0])
                if log:
                    shape = len(visits), len(items)
                    probabilities = np.broadcast_to(agent.probabilities(visits), shape)
                    arms = draw_each(probabilities, choosing)[:, None]
                else:
                    arms = agent.draw(visits, choosing).reshape(-1, len(runs))
                rewards, regrets = environment.pay(plays, visitors[plays], arms, paying)
                played = arms * len(runs) + each_run
                agent.learn(delays.feedback(now, visitors[plays], played, rewards), plays.stop)
                sums += np.array([rewards, regrets, regrets <= self._tie]).sum(axis=1)
                if log:
                    log.add(visitors[plays, 0], probabilities, arms[:, 0], rewards[:, 0])
                now = plays.stop
            yield sums
        if log:
            log.flush()

    def _new_run(
        self, runs: range, contexts: Sequence[Features], items: Sequence[Item]
    ) -> tuple[LearningAgent, DelayedRewards]:
        contender, (low, high) = self.contender, self.environment.reward_range
        agent = LearningAgent.new(contender.policy, contender.floor, contender.half_life)
        agent.state.default_reward = -low / (high - low)
        if isinstance(agent.state, ArmCounts):
            agent.state.runs = len(runs)
        if self.delay:
            agent.state.pending = Pending(self.window, agent.state.forgetting, runs=len(runs))
        random = generator(self.seed, Stream.DELAYS, runs.start)
        return agent, DelayedRewards(contexts, items, self.delay, (low, high), random, self.window)

    def _stride(self, play: int) -> int:
        """The plays until the agent learns again: one, or for a model more as its data grows."""
        if not self._alone:
            return 1
        remembered = (self.contender.half_life or np.inf) / _REFITS_PER_HALF_LIFE
        return 1 + int(min(play / _GROWTH_PER_REFIT, remembered, _MOST_PLAYS_PER_REFIT - 1))
