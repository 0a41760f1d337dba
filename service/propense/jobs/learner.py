"""Any number of learners may run. Each lesson is learned by exactly one commit."""

import asyncio
import logging
import math
import secrets
import time
from contextlib import suppress

import numpy as np
from pydantic_core import from_json

from propense.domain.errors import StoreUnavailableError
from propense.store import keys
from propense.store.absent import clear_absent
from propense.store.experiments import all_names, list_experiments
from propense.store.history import record_history
from propense.store.lessons import Homework, Lesson, claim_homework
from propense.store.linear import LinearCopy
from propense.store.link import Link
from propense_policies.rules.base import fading
from propense_policies.visits import Feedback, Item

logger = logging.getLogger(__name__)

_PAUSE_S = 0.2
_CHORES_PAUSE_S = 4
_CLAIMS_AT_ONCE = 32
# A fade rewrites every arm, so it waits until it makes a difference of a few percent.
_FADES_PER_HALF_LIFE = 20


class Learner:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._holder = secrets.token_hex(8)
        self._copies: dict[str, LinearCopy] = {}

    async def one_pass(self) -> bool:
        """Says whether more is waiting."""
        names, more = await all_names(self._link, keys.CONTEXTUAL), False
        for start in range(0, len(names), _CLAIMS_AT_ONCE):
            some = names[start : start + _CLAIMS_AT_ONCE]
            for homework in await claim_homework(self._link, some, self._holder):
                await self._do(homework)
                more |= homework.more
        return more

    async def _do(self, homework: Homework) -> None:
        # The copy is put back only once Redis is known to hold the same.
        copy = self._copies.pop(homework.name, None)
        if copy is None or copy.revision != homework.revision:
            copy = LinearCopy(homework.name)
            await copy.update(self._link)
            if copy.revision != homework.revision:
                return
        _teach(copy, homework)
        if await copy.commit(self._link, homework):
            self._copies[homework.name] = copy


def _teach(copy: LinearCopy, homework: Homework) -> None:
    half_life_s, elapsed_s = homework.half_life_s, (homework.now_us - copy.as_of_us) / 1e6
    if half_life_s is None:
        copy.as_of_us = homework.now_us
    elif elapsed_s > half_life_s / _FADES_PER_HALF_LIFE:
        copy.model.fade(float(fading(elapsed_s, half_life_s)))
        copy.as_of_us = homework.now_us
    for arm in homework.cleared_arms():
        copy.model.arms.pop(arm, None)
    if stored := list(homework.lessons()):
        ages_s = (copy.as_of_us - np.array([lesson.decided_at_us for lesson in stored])) / 1e6
        copy.model.learn(_parsed(stored).weighted(fading(ages_s, half_life_s)))


def _parsed(stored: list[Lesson]) -> Feedback:
    contexts: dict[bytes, int] = {}
    items: dict[tuple[str, bytes], int] = {}
    places, sums = [], []
    for _, record, reward in stored:
        context = contexts.setdefault(record.context or b"{}", len(contexts))
        places.append((context, items.setdefault((record.head.arm, record.features), len(items))))
        default = record.head.default_reward
        if reward is None:
            sums.append((1.0, default, default**2))
        else:
            sums.append((0.0, reward - default, reward**2 - default**2))
    context_of, item_of = np.array(places).T
    return Feedback(
        [from_json(context) for context in contexts],
        context_of,
        [Item(arm, from_json(features)) for arm, features in items],
        item_of,
        *np.array(sums).T,
    )


async def learn_until(stop: asyncio.Event, link: Link) -> None:
    learner, chores_at = Learner(link), -math.inf
    while not stop.is_set():
        try:
            more = await learner.one_pass()
            if time.monotonic() > chores_at + _CHORES_PAUSE_S:
                experiments = await list_experiments(link)
                await record_history(link, [experiment.name for experiment in experiments])
                for experiment in experiments:
                    await clear_absent(link, experiment.name, experiment.config)
                chores_at = time.monotonic()
            if more:
                continue
        except StoreUnavailableError as error:
            logger.warning("cannot learn: %s", error)
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _PAUSE_S)
