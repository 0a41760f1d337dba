"""How requests reach a policy's agent: at once if it ignores context, and otherwise in batches."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Generic, TypeVar

import numpy as np

from propense.serving.arm_sets import ArmSet
from propense_policies.agent import Agent
from propense_policies.arrays import NO_ARM, Floats
from propense_policies.slots import ranking_count
from propense_policies.visits import Features, Item, VisitBatch

Job = TypeVar("Job")
Result = TypeVar("Result")

JOBS_FOR_A_THREAD = 32

_Visit = tuple[ArmSet, Features]


class Batcher(Generic[Job, Result]):
    """Does the jobs that are waiting in one call, since much of numpy's cost is per call.

    Given `in_thread`, a thread takes that many at a time, so that slow jobs stall nothing else.
    """

    def __init__(self, do: Callable[[Sequence[Job]], Iterable[Result]], in_thread: int = 0) -> None:
        self._do = do
        self._in_thread = in_thread
        self._waiting: list[tuple[Job, asyncio.Future[Result]]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, job: Job) -> "asyncio.Future[Result]":
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work_until_idle())
        future = self._task.get_loop().create_future()
        self._waiting.append((job, future))
        return future

    async def _work_until_idle(self) -> None:
        while count := min(len(self._waiting), self._in_thread or len(self._waiting)):
            jobs, futures = zip(*self._waiting[:count], strict=True)
            del self._waiting[:count]
            try:
                done = (
                    await asyncio.to_thread(self._do, jobs) if self._in_thread else self._do(jobs)
                )
            except Exception as error:  # It belongs to the requests, not to this task.
                for future in futures:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for future, result in zip(futures, done, strict=True):
                    if not future.cancelled():
                        future.set_result(result)


class _Ranking:
    """Gives an agent's priorities for the slots of a page, each of which has a context."""

    _agent: Agent
    _slow = False

    def priorities(
        self, arm_set: ArmSet, contexts: Sequence[Features], random: np.random.Generator
    ) -> Floats:
        count = min(ranking_count(len(contexts), len(arm_set.arms)), arm_set.most_rankings)
        return self._agent.priorities(VisitBatch.among(arm_set.items, contexts), count, random)

    async def rank(
        self, arm_set: ArmSet, contexts: Sequence[Features], random: np.random.Generator
    ) -> Floats:
        if self._slow:
            return await asyncio.to_thread(self.priorities, arm_set, contexts, random)
        return self.priorities(arm_set, contexts, random)


class CachedScorer(_Ranking):
    """A scorer for an agent that ignores context. It keeps the last arm set's probabilities."""

    def __init__(self, agent: Agent, reads_features: bool) -> None:
        self._agent = agent
        self._reads_features = reads_features
        self._last: tuple[object, Floats] | None = None
        self._ordered: tuple[ArmSet, Floats] | None = None

    def probabilities(self, arm_set: ArmSet) -> Floats:
        key = arm_set.offer.digest if self._reads_features else arm_set.arms
        if self._last is None or self._last[0] != key:
            visit = VisitBatch.among(arm_set.items, [{}])
            self._last = key, self._agent.probabilities(visit)[0]
        return self._last[1]

    async def score(self, arm_set: ArmSet, context: Features) -> Floats:
        return self.probabilities(arm_set)

    async def with_merits(self, arm_set: ArmSet, context: Features) -> Floats:
        if self._ordered is None or self._ordered[0] is not arm_set:
            visit = VisitBatch.among(arm_set.items, [{}])
            self._ordered = arm_set, _with_merits(self._agent, visit)[0]
        return self._ordered[1]


class BatchScorer(_Ranking):
    """A scorer for an agent that reads the context. A `slow` one, a trained model, has a thread."""

    def __init__(self, agent: Agent, slow: bool = False) -> None:
        self._agent, self._slow = agent, slow
        do, in_thread = (_by_arm_set, JOBS_FOR_A_THREAD) if slow else (_together, 0)
        self._scoring = Batcher(partial(do, agent.probabilities), in_thread)
        self._ordering = Batcher(partial(do, partial(_with_merits, agent)), in_thread)

    def score(self, arm_set: ArmSet, context: Features) -> Awaitable[Floats]:
        return self._scoring.submit((arm_set, context))

    def with_merits(self, arm_set: ArmSet, context: Features) -> Awaitable[Floats]:
        return self._ordering.submit((arm_set, context))


def _with_merits(agent: Agent, visits: VisitBatch) -> Floats:
    """Each candidate's probability and its merit, on a last axis."""
    return np.stack(np.broadcast_arrays(*agent.with_merits(visits)), axis=-1)


def _together(score: Callable[[VisitBatch], Floats], visits: Sequence[_Visit]) -> list[Floats]:
    arm_sets, contexts = zip(*visits, strict=True)
    if len(visits) > 1 and not arm_sets[0].joins_others:
        return [_together(score, [visit])[0] for visit in visits]
    rows = score(_batch_of(arm_sets, contexts))
    return [row[: len(arm_set.arms)] for arm_set, row in zip(arm_sets, rows, strict=True)]


def _by_arm_set(score: Callable[[VisitBatch], Floats], visits: Sequence[_Visit]) -> list[Floats]:
    """Scores each arm set apart, as a trained model scores all of a batch's items."""
    runs = groupby(visits, key=lambda visit: visit[0].offer.digest)
    return [row for _, alike in runs for row in _together(score, list(alike))]


def _batch_of(arm_sets: Sequence[ArmSet], contexts: Sequence[Features]) -> VisitBatch:
    if len(arm_sets) == 1:
        return VisitBatch.among(arm_sets[0].items, contexts)
    items: list[Item] = []
    starts: dict[bytes, int] = {}
    for arm_set in arm_sets:
        if arm_set.offer.digest not in starts:
            starts[arm_set.offer.digest] = len(items)
            items += arm_set.items
    if len(starts) == 1:
        return VisitBatch.among(items, contexts)
    first, widths = np.array([[starts[one.offer.digest], len(one.arms)] for one in arm_sets]).T
    places = np.arange(widths.max())
    candidates = np.where(places < widths[:, None], first[:, None] + places, NO_ARM)
    return VisitBatch(contexts, np.arange(len(contexts)), items, candidates)
