"""Plays each policy through an environment, a batch of runs at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from propense.simulation import limits
from propense.simulation.contenders import Contender, parse_contender
from propense.simulation.environments import Dataset, Environment
from propense.simulation.feedback import Courier
from propense.simulation.limits import require_within
from propense.simulation.players import ContextualPlayer, CountingPlayer, Player
from propense.simulation.results import PolicyResult, Simulation, window_edges
from propense.simulation.run_log import RunLog, open_logs
from propense.simulation.seeds import Stream, generator
from propense_policies.rules.base import ContextualPolicy, Floats

# These bound a batch's memory: a quadrature over its arms, and its shuffles and waiting rewards.
_ARMS_AT_ONCE = 8_192
_ROWS_AT_ONCE = 2_000_000


def simulate(
    environment: Environment,
    specs: Sequence[str],
    *,
    runs: int | None = None,
    seed: int = 0,
    floor: float = 0.0,
    delay: float = 0.0,
    logs: Path | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Simulation:
    """A policy's result does not depend on which others are listed."""
    require_within("--horizon", environment.horizon, 1, limits.HORIZON)
    require_within("--floor", floor, 0, 1)
    require_within("--delay", delay, 0, limits.HORIZON)
    require_within("the number of policies", len(specs), 1, limits.POLICIES)
    contenders = [parse_contender(spec, environment.arms, floor) for spec in specs]
    run_counts = [_default_runs(environment, one) if runs is None else runs for one in contenders]
    for count in run_counts:
        require_within("--runs", count, 1, limits.RUNS)
        work = count * environment.horizon * len(environment.arms)
        require_within("runs × horizon × arms", work, 1, limits.WORK, "; lower --runs or --horizon")
    run_logs = open_logs(logs, contenders, environment) if logs else [None] * len(contenders)

    edges = window_edges(environment.horizon)
    results: list[PolicyResult] = []
    for contender, count, log in zip(contenders, run_counts, run_logs, strict=True):
        trial = _Trial(environment, contender, seed, delay, log)
        sums = np.zeros((3, len(edges) - 1, count))
        for batch in trial.batches(count):
            for window, window_sums in enumerate(trial.play(batch, edges.tolist())):
                sums[:, window, batch.start : batch.stop] = window_sums
                runs_done = batch.start + len(batch) * (window + 1) / (len(edges) - 1)
                progress((len(results) + runs_done / count) / len(contenders))
        results.append(PolicyResult.of(contender.spec, contender.floor, edges, sums))
    delayed = f"; rewards come {delay:,g} plays late on average" if delay else ""
    description = environment.description + delayed
    return Simulation(description, environment.horizon, seed, environment.reward_range, results)


def _default_runs(environment: Environment, contender: Contender) -> int:
    if isinstance(environment, Dataset):
        return 3
    return 10 if isinstance(contender.policy, ContextualPolicy) else 200


@dataclass(frozen=True)
class _Trial:
    environment: Environment
    contender: Contender
    seed: int
    delay: float
    log: RunLog | None

    def batches(self, runs: int) -> list[range]:
        rows = len(self.environment.contexts) + int(min(self.delay, self.environment.horizon))
        size = max(1, min(_ARMS_AT_ONCE // len(self.environment.arms), _ROWS_AT_ONCE // rows))
        if isinstance(self.contender.policy, ContextualPolicy):
            size = 1
        # A logged run goes alone, so that the others need not compute their probabilities.
        starts = [0, *range(1 if self.log else size, runs, size)]
        return [range(start, stop) for start, stop in pairwise([*starts, runs])]

    def play(self, runs: range, edges: list[int]) -> Iterator[Floats]:
        """For each window, each run's reward, regret and plays of a best arm."""
        environment, contender = self.environment, self.contender
        log = self.log if runs.start == 0 else None
        choosing, paying, delaying = (
            generator(self.seed, stream, runs.start)
            for stream in (Stream.CHOICES, Stream.REWARDS, Stream.DELAYS)
        )
        visitors = environment.visitors(self.seed, runs)
        courier = Courier(self.delay, environment.reward_range, delaying)
        player: Player
        if isinstance(contender.policy, ContextualPolicy):
            player = ContextualPlayer(contender, environment, visitors)
        else:
            shape = len(environment.arms), len(runs)
            player = CountingPlayer(contender.policy, contender, *shape, logged=log is not None)
        # Means that drift to a tie can differ in their last bits.
        tie = 1e-14 * (environment.reward_range[1] - environment.reward_range[0])

        for now, end in pairwise(edges):
            sums = np.zeros((3, len(runs)))
            while now < end:
                plays = slice(now, min(now + player.stride(now), end))
                arms, probabilities = player.choose(plays, choosing)
                rewards, regrets = environment.pay(plays, visitors[plays], arms, paying)
                player.learn(plays, courier.deliver(now, arms, rewards))
                sums += np.array([rewards, regrets, regrets <= tie]).sum(axis=1)
                if log and probabilities is not None:
                    log.add(visitors[plays, 0], probabilities[:, 0], arms[:, 0], rewards[:, 0])
                now = plays.stop
            yield sums
        if log:
            log.flush()
