"""Starts an experiment's policy from decisions that were made elsewhere."""

import asyncio
import hashlib
import math
import time
from collections.abc import Sequence

from pydantic_core import to_json

from propense.domain import limits
from propense.domain.decision import (
    MARK_BYTES,
    RANDOM_BYTES,
    Decision,
    closing_time_us,
    make_token,
    split_decision_id,
)
from propense.domain.errors import RequestError, StaleVersionError, UnavailableError
from propense.domain.messages import Example, Taught
from propense.domain.units import AS_THEY_ARE, Pseudonyms
from propense.domain.validation import parse, split_batch
from propense.store.experiments.reading import StoredExperiment, read_experiment
from propense.store.experiments.versions import present_life
from propense.store.learning.backlog import Learners
from propense.store.learning.taught import add_taught, backlog_length
from propense.store.redis.link import Link

_ROWS_AT_ONCE = 200  # Redis serves nobody else while a script runs, nor a worker while it parses.
# Live decisions queue behind taught ones, so teaching waits for the learner to keep up.
_LONGEST_BACKLOG, _PATIENCE_S, _PAUSE_S = 25, 60, 0.05


async def teach(link: Link, name: str, body: bytes, pseudonyms: Pseudonyms = AS_THEY_ARE) -> Taught:
    """Learns the examples in a request's body. A repeat of it, or of a part, changes nothing."""
    taught, examples = Taught(), []
    for place, one in enumerate(split_batch(body, "examples")):
        try:
            examples.append(example := parse(Example, one))
            example.unit = example.unit and pseudonyms.of(example.unit)
        except RequestError as error:
            # One row with an outsize context must not hold up a whole log.
            if not str(error).startswith(("context", "features")):
                raise RequestError(f"examples.{place}.{error}") from None
            taught.unusable += 1
        if place % _ROWS_AT_ONCE == 0:
            await asyncio.sleep(0)
    teacher = await _Teacher.of(link, name, examples)
    while some := examples[:_ROWS_AT_ONCE]:
        await _wait_for_learner(link, name)
        made = list(map(teacher.row, some))
        rows = list(filter(None, made))
        try:
            learned = await add_taught(link, rows) if rows else 0
        except StaleVersionError:
            teacher = await _Teacher.of(link, name, examples)
            continue
        taught.learned += learned
        taught.known += len(rows) - learned
        taught.out_of_range += len(some) - len(rows)
        for example, row in zip(some, made, strict=True):
            if row and (excess := abs(example.reward - row[0].default_reward)):
                taught.clipped += 1
                taught.clipped_by += min(excess, limits.REWARD_MAGNITUDE)
        del examples[:_ROWS_AT_ONCE]
    return taught


async def _wait_for_learner(link: Link, name: str) -> None:
    give_up = time.monotonic() + _PATIENCE_S
    while await backlog_length(link, name) > _LONGEST_BACKLOG:
        if time.monotonic() > give_up:
            raise UnavailableError("the learner is too far behind to be taught more")
        await asyncio.sleep(_PAUSE_S)


class _Teacher:
    """Turns examples into decisions under one version of an experiment."""

    def __init__(self, stored: StoredExperiment) -> None:
        self._stored = stored
        self._learners = Learners.of(stored.config.state_types)
        # From when the experiment's own decisions have been learned from as they were made.
        self._live_since_us = dict.fromkeys(Learners, math.inf)

    @classmethod
    async def of(cls, link: Link, name: str, examples: Sequence[Example]) -> "_Teacher":
        teacher = cls(await read_experiment(link, name))
        if any(map(teacher._own_token, examples)):
            for version in reversed(await present_life(link, name)):
                learners = Learners.of(version.config.state_types)
                teacher._live_since_us |= dict.fromkeys(learners, version.at_us)
        return teacher

    def _own_token(self, example: Example) -> bytes | None:
        found = split_decision_id(example.id)
        return found[1] if found and found[0] == self._stored.name else None

    def row(self, example: Example) -> tuple[Decision, Learners] | None:
        """The example as a decision, with the states that learn it. None for a refused reward."""
        stored, config = self._stored, self._stored.config
        low, high = config.reward_range
        reward = min(max(example.reward, low), high)
        if reward != example.reward and not (
            config.clip_rewards or config.reward_aggregation == "sum"
        ):
            return None
        # Its reward has come, so it must not look young enough to be pending.
        window_us = round(config.reward_window_s * 1e6)
        made_at_us = math.inf if example.time_s is None else example.time_s * 1e6
        closed_at_us = round(min(made_at_us + window_us, stored.read_at_us))
        row = to_json([example.id, example.slot])
        digest = hashlib.blake2b(row, digest_size=MARK_BYTES + RANDOM_BYTES)
        features = example.features or config.arm_features.get(example.arm, {})
        decision = Decision(
            experiment=stored.name,
            token=make_token(closed_at_us, digest.digest()),
            version=stored.version,
            propensity=1 / example.weight,
            reward_low=low,
            reward_high=high,
            default_reward=reward,
            window_us=window_us,
            arm=example.arm,
            source="baseline",
            slot=example.slot,
        )
        learners = self._learners
        if config.is_contextual:
            decision = decision._replace(
                context=to_json(example.context or {}),
                features=to_json(features),
                unit=example.unit,
            )
        if own := self._own_token(example):
            made_at_us = min(made_at_us, closing_time_us(own))
            for one, since_us in self._live_since_us.items():
                learners &= ~one if made_at_us >= since_us else learners
        return decision, learners
