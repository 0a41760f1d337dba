"""A live trial in Redis: which one is running, its findings so far, and the sums behind those.

The archiver writes the last two in the step that frees the decisions, so each row counts once.
"""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from propense.domain.decision import REWARD
from propense.domain.errors import UnknownModelError
from propense.domain.findings import Finding, Measure
from propense.domain.verdict import LiveMethod
from propense.store import keys
from propense.store.experiments.reading import all_names
from propense.store.experiments.versions import Stretch, Version, first_alike, live_version
from propense.store.redis.link import Link
from propense.store.trained.models import model_field
from propense_policies.rules.base import Policy
from propense_policies.rules.model_policy import ModelPolicy


class TrialRecord(Stretch):
    """What the archiver has found of one trial."""

    models: list[str | None]
    guardrails: dict[str, str]  # the definition that each was judged by
    findings: dict[str, dict[LiveMethod, Finding]]  # by guardrail, or by REWARD
    closed_through: datetime


class LiveTrial(NamedTuple):
    """The trial that is running, and what has been found of it so far."""

    live: Version
    since_version: int
    models: list[str | None]  # the digests of the champion's file and of the challenger's
    record: TrialRecord | None  # None until a row of this trial has closed

    @property
    def guardrails(self) -> dict[str, str]:
        """Each one's definition, less the margin, on which no finding depends."""
        metrics = self.live.config.guardrails
        return {name: one.model_dump_json(exclude={"margin"}) for name, one in metrics.items()}

    @property
    def outcomes(self) -> dict[str, Measure]:
        """The reward, and then each guardrail."""
        config = self.live.config
        guardrails = {name: Measure(name, one) for name, one in config.guardrails.items()}
        return {REWARD: Measure.reward(config.reward_range), **guardrails}


async def read_trial(link: Link, name: str) -> LiveTrial | None:
    """The trial that is running, if one is. Raises UnknownExperimentError."""
    # In this order, the record is never of a later version than `live`.
    document = await link.one(("HGET", keys.meta(name), "verdict"))
    return await trial_with(
        link, name, TrialRecord.model_validate_json(document) if document else None
    )


async def trial_with(link: Link, name: str, record: TrialRecord | None) -> LiveTrial | None:
    """As `read_trial`, given a record that has just been read."""
    live = await live_version(link, name)
    if live.config.challenger is None:
        return None
    since = await first_alike(link, name, live, record, lambda one: one.trial_terms)
    models = [await _digest(link, policy) for policy in live.config.policies]
    is_current = record and (record.since_version, record.models) == (since, models)
    return LiveTrial(live, since, models, record if is_current else None)


async def _digest(link: Link, policy: Policy) -> str | None:
    if isinstance(policy, ModelPolicy):
        with suppress(UnknownModelError):
            return (await model_field(link, policy.name, "digest")).decode()
    return None


async def read_sums(link: Link, name: str) -> bytes | None:
    sums: bytes | None = await link.one(("GET", keys.trial(name)))
    return sums


async def names_with_verdicts(link: Link) -> list[str]:
    names = await all_names(link)
    found = await link.all([("HEXISTS", keys.meta(name), "verdict") for name in names])
    return [name for name, has_one in zip(names, found, strict=True) if has_one]
