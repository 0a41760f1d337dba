"""Experiments in Redis: their configurations and what they have learned."""

import struct
import time
from dataclasses import dataclass
from typing import NamedTuple

from propense.domain.errors import UnknownExperimentError
from propense.domain.experiment import ExperimentConfig
from propense.store import keys
from propense.store.link import Link, Script

_SNAPSHOT = Script("snapshot")
_STATS = struct.Struct("<dddddd")


class Totals(NamedTuple):
    pulls: float = 0.0
    reward_sum: float = 0.0
    # The sums that policies go by. With a half-life they are discounted, as of `as_of_us`.
    recent_pulls: float = 0.0
    recent_sum: float = 0.0
    recent_squares: float = 0.0
    as_of_us: float = 0.0


@dataclass(frozen=True)
class State:
    """An experiment at one instant of Redis's clock. `arms` has only those that were played."""

    name: str
    version: int
    changed_at_us: int
    config: ExperimentConfig
    decisions: int
    model_revision: int
    arms: dict[str, Totals]
    read_at_us: int
    received_at_us: int  # by this process's monotonic clock


class Listed(NamedTuple):
    name: str
    version: int
    config: ExperimentConfig
    decisions: int


async def all_names(link: Link, listing: str = keys.EXPERIMENTS) -> list[str]:
    """Deleted experiments included."""
    return sorted(name.decode() for name in await link.one(("SMEMBERS", listing)))


async def list_experiments(link: Link) -> list[Listed]:
    names = await all_names(link)
    rows = await link.all(
        [("HMGET", keys.meta(name), "version", "config", "decisions") for name in names]
    )
    return [
        Listed(
            name, int(version), ExperimentConfig.model_validate_json(config), int(decisions or 0)
        )
        for name, (version, config, decisions) in zip(names, rows, strict=True)
        if config is not None
    ]


async def read_state(link: Link, name: str, earlier: State | None = None) -> State:
    """Given an `earlier` state, fetch only the arms that changed, and update its `arms`."""
    known = (earlier.changed_at_us, earlier.read_at_us) if earlier else (0, 0)
    reply = await link.one(_SNAPSHOT(keys.statistics(name), *known))
    if reply is None:
        raise UnknownExperimentError(name)
    received_at_us = time.monotonic_ns() // 1000
    (
        now_us,
        version,
        changed_at,
        decisions,
        revision,
        changed_config,
        arm_count,
        changed_arms,
        packed,
    ) = reply
    if earlier and changed_config is None:
        config, arms = earlier.config, earlier.arms
    else:
        config, arms = ExperimentConfig.model_validate_json(changed_config), {}
    for arm, totals in zip(changed_arms, _STATS.iter_unpack(packed), strict=True):
        arms[arm.decode()] = Totals(*totals)
    # Forgotten arms are not reported; start afresh before they pile up in the copy.
    if len(arms) > 1.25 * arm_count:
        return await read_state(link, name)
    return State(
        name=name,
        version=int(version),
        changed_at_us=int(changed_at),
        config=config,
        decisions=int(decisions),
        model_revision=int(revision),
        arms=arms,
        read_at_us=now_us,
        received_at_us=received_at_us,
    )
