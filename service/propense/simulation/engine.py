"""Plays each policy through an environment, a batch of runs at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from propense.simulation import limits
from propense.simulation.contenders import Contender, parse_contender
from propense.simulation.delays import DelayedRewards
from propense.simulation.environments import Dataset, Environment, Stream, generator
from propense.simulation.limits import require_within
from propense.simulation.results import SimulatedPolicy, Simulation, window_edges
from propense.simulation.run_log import RunLog, open_logs
from propense_policies.agent import ARMS_AT_ONCE, LearningAgent
from propense_policies.arrays import Floats
from propense_policies.sampler import draw_each
from propense_policies.state.pending import Pending
from propense_policies.visits import Item, VisitBatch

# Bounds the memory of a batch's shuffles and waiting rewards.
_ROWS_AT_ONCE = 2_000_000
# A model is refitted when its data has grown by one part in this many.
_GROWTH_PER_REFIT = 400
_REFITS_PER_HALF_LIFE = 20
_MOST_PLAYS_PER_REFIT = 1_000


def simulate(
    environment: Environment,
    specs: Sequence[str],
    *,
    runs: int | None = None,
    seed: int = 0,
    floor: float = 0.0,
    delay: float = 0.0,
    window: int | None = None,
    logs: Path | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Simulation:
    """Plays each policy many times. Its result does not depend on which others are listed."""
    require_within("--horizon", environment.horizon, 1, limits.HORIZON)
    require_within("--floor", floor, 0, 1)
    require_within("--delay", delay, 0, limits.HORIZON)
    window = environment.horizon if window is None else window
    require_within("--window", window, 1, limits.HORIZON)
    require_within("the number of policies", len(specs), 1, limits.POLICIES)
    contenders = [parse_contender(spec, environment.arms, floor) for spec in specs]
    run_counts = [_default_runs(environment, one) if runs is None else runs for one in contenders]
    for count in run_counts:
        require_within("--runs", count, 1, limits.RUNS)
        work = count * environment.horizon * len(environment.arms)
        require_within("runs × horizon × arms", work, 1, limits.WORK, "; lower --runs or --horizon")
    run_logs = open_logs(logs, contenders, environment) if logs else [None] * len(contenders)

    edges = window_edges(environment.horizon)
    results: list[SimulatedPolicy] = []
    for contender, count, log in zip(contenders, run_counts, run_logs, strict=True):
        player = _Runs(environment, contender, seed, delay, window, log)
        sums = np.zeros((3, len(edges) - 1, count))
        for batch in player.batches(count):
            for span, span_sums in enumerate(player.play(batch, edges.tolist())):
                sums[:, span, batch.start : batch.stop] = span_sums
                runs_done = batch.start + len(batch) * (span + 1) / (len(edges) - 1)
                progress((len(results) + runs_done / count) / len(contenders))
        results.append(SimulatedPolicy.of(contender.spec, contender.floor, edges, sums))
    delayed = f"; rewards come {delay:,g} plays late on average" if delay else ""
    description = environment.description + delayed
    return Simulation(description, environment.horizon, seed, environment.reward_range, results)


def _default_runs(environment: Environment, contender: Contender) -> int:
    if isinstance(environment, Dataset):
        return 3
    return 10 if contender.plays_alone else 200


@dataclass(frozen=True)
class _Runs:
    """The runs of one policy."""

    environment: Environment
    contender: Contender
    seed: int
    delay: float
    window: int  # in which a reward counts
    log: RunLog | None

    def batches(self, runs: int) -> list[range]:
        rows = len(self.environment.contexts) + int(min(self.delay, self.environment.horizon))
        size = max(1, min(ARMS_AT_ONCE // len(self.environment.arms), _ROWS_AT_ONCE // rows))
        if self.contender.plays_alone:
            size = 1
        # A logged run goes alone, so that the others need not compute their probabilities.
        starts = [0, *range(1 if self.log else size, runs, size)]
        return [range(start, stop) for start, stop in pairwise([*starts, runs])]

    def play(self, runs: range, edges: list[int]) -> Iterator[Floats]:
        """For each span between the edges, each run's reward, regret and plays of a best arm."""
        environment, contender = self.environment, self.contender
        log = self.log if runs.start == 0 else None
        choosing, paying, delaying = (
            generator(self.seed, stream, runs.start)
            for stream in (Stream.CHOICES, Stream.REWARDS, Stream.DELAYS)
        )
        visitors = environment.visitors(self.seed, runs)
        agent = LearningAgent.new(contender.policy, contender.floor, contender.half_life)
        # Each run has arms of its own, so one agent can play many runs without mixing them.
        tags = [f" {run}" for run in runs] if len(runs) > 1 else [""]
        items = [Item(arm + tag, {}) for arm in environment.arms for tag in tags]
        candidates, each_run = np.arange(len(items)).reshape(-1, len(runs)).T, np.arange(len(runs))
        visits = VisitBatch(environment.contexts, visitors[0], items, candidates)
        delays = DelayedRewards(
            environment.contexts, items, self.delay, environment.reward_range, delaying, self.window
        )
        if self.delay:
            low, high = environment.reward_range
            agent.state.default_reward = -low / (high - low)
            agent.state.pending = Pending(self.window, agent.state.forgetting, runs=len(runs))
        # Means that drift to a tie can differ in their last bits.
        tie = 1e-14 * (environment.reward_range[1] - environment.reward_range[0])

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
                sums += np.array([rewards, regrets, regrets <= tie]).sum(axis=1)
                if log:
                    log.add(visitors[plays, 0], probabilities, arms[:, 0], rewards[:, 0])
                now = plays.stop
            yield sums
        if log:
            log.flush()

    def _stride(self, play: int) -> int:
        """The plays until the agent learns again: one, or for a model more as its data grows."""
        if not self.contender.plays_alone:
            return 1
        remembered = (self.contender.half_life or np.inf) / _REFITS_PER_HALF_LIFE
        return 1 + int(min(play / _GROWTH_PER_REFIT, remembered, _MOST_PLAYS_PER_REFIT - 1))
