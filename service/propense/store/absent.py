"""Clears the statistics of arms that are no longer offered."""

from collections.abc import Iterable

from propense.domain.experiment import ExperimentConfig
from propense.store import keys
from propense.store.experiments import StoredExperiment
from propense.store.link import Link, Script

_CLEAR = Script("clear_absent")
_MAX_AT_ONCE = 10_000


async def mark_offered(link: Link, stored: StoredExperiment, arms: Iterable[str]) -> None:
    """Notes that these arms are still on offer, so that they are not cleared."""
    played = (arm for arm in arms if arm in stored.counts.columns)
    scored = [part for arm in played for part in (stored.read_at_us, arm)]
    if scored:
        await link.one(("ZADD", keys.touched(stored.name), "XX", "GT", *scored))


async def clear_absent(link: Link, name: str, config: ExperimentConfig) -> None:
    # An arm must outlast its open decisions, whose rewards correct its totals.
    age_us = round(max(config.forget_arms_after_s, config.reward_window_s) * 1e6)
    used = [*keys.statistics(name), keys.linear(name)]
    old = await link.one(_CLEAR(used, age_us, _MAX_AT_ONCE))
    if absent := {arm.decode() for arm in old}.difference(config.arm_ids):
        await link.one(_CLEAR(used, age_us, 0, *absent))
