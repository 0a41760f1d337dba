"""Scores with a trained model, in a thread, so that a large catalogue stalls nothing else."""

import asyncio
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from propense.serving.menus import Menu
from propense_policies.rules.base import Floats
from propense_policies.rules.model_policy import ModelPolicy
from propense_policies.trained.model import TrainedModel
from propense_policies.trained.shortlists import Shelf, Shortlist, spread
from propense_policies.visits import Features, Ints, Item

NONE_EXCLUDED = np.zeros(0, np.int64)
_LOGITS_AT_ONCE = 400_000


class _Job(NamedTuple):
    menu: Menu | None  # None for the usual items
    context: Features
    excluded: Ints
    future: "asyncio.Future[Shortlist]"


class Recommender:
    """Slow to build, so build it in a thread."""

    def __init__(
        self, policy: ModelPolicy, model: TrainedModel, usual: Sequence[Item], floor: float
    ) -> None:
        self._policy = policy
        self._model = model
        self._floor = floor
        self._usual = Shelf(model, usual) if usual else None
        self._last: tuple[bytes, Shelf] | None = None
        self._at_once = max(1, min(32, _LOGITS_AT_ONCE // max(len(usual), 1)))
        self._random = np.random.default_rng()
        self._waiting: list[_Job] = []
        self._task: asyncio.Task[None] | None = None

    async def score(self, menu: Menu, context: Features) -> Floats:
        shortlist = await self.shortlist(context, NONE_EXCLUDED, menu)
        return spread(shortlist, len(menu.arms), NONE_EXCLUDED)

    def shortlist(
        self, context: Features, excluded: Ints, menu: Menu | None = None
    ) -> "asyncio.Future[Shortlist]":
        future = asyncio.get_running_loop().create_future()
        self._waiting.append(_Job(menu, context, excluded, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._score_until_idle())
        return future

    async def _score_until_idle(self) -> None:
        while self._waiting:
            jobs, self._waiting = self._waiting[: self._at_once], self._waiting[self._at_once :]
            scoring = asyncio.ensure_future(asyncio.to_thread(self._score, jobs))
            await asyncio.wait([scoring])
            for position, job in enumerate(jobs):
                if job.future.cancelled():
                    continue
                if error := scoring.exception():
                    job.future.set_exception(error)
                else:
                    job.future.set_result(scoring.result()[position])

    def _score(self, jobs: list[_Job]) -> list[Shortlist]:
        scored = []
        for _, alike in groupby(jobs, key=lambda job: job.menu and job.menu.slate.field):
            menus, contexts, excluded, _ = zip(*alike, strict=True)
            scored += self._shelf(menus[0]).shortlists(
                contexts,
                excluded,
                self._floor,
                self._random,
                stages=self._policy.stages,
                sets=self._policy.sets,
            )
        return scored

    def _shelf(self, menu: Menu | None) -> Shelf:
        if menu is None:
            assert self._usual is not None
            return self._usual
        if self._last is None or self._last[0] != menu.slate.field:
            self._last = menu.slate.field, Shelf(self._model, menu.items)
        return self._last[1]
