"""Experiments in Redis: their configurations and what they have learned."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

from propense.errors import UnknownExperimentError
from propense.experiment import ExperimentConfig
from propense.store import keys
from propense.store.link import Link, Script

_PUT = Script("put_experiment")
_DELETE = Script("delete_experiment")
_SNAPSHOT = Script("snapshot")
_STATS = struct.Struct("<dd")


class Totals(NamedTuple):
    pulls: float = 0.0
    reward_sum: float = 0.0


@dataclass(frozen=True)
class State:
    """An experiment at one instant of Redis's clock. `arms` has only those that were played."""

    name: str
    version: int
    changed_at_us: int
    config: ExperimentConfig
    decisions: int
    arms: dict[str, Totals]
    read_at_us: int


def _learned_keys(name: str) -> list[str]:
    return [keys.meta(name), keys.stats(name), keys.touched(name)]


async def put_experiment(link: Link, name: str, config: ExperimentConfig) -> bool:
    """Store the configuration, and say whether the experiment is new."""
    # Listed first, so that no decision can exist where the archiver would not look.
    await link.one(("SADD", keys.EXPERIMENTS, name))
    return bool(await link.one(_PUT([keys.meta(name)], config.model_dump_json())))


async def delete_experiment(link: Link, name: str) -> None:
    if not await link.one(_DELETE(_learned_keys(name))):
        raise UnknownExperimentError(name)


async def all_names(link: Link) -> list[str]:
    """Deleted experiments included."""
    return sorted(name.decode() for name in await link.one(("SMEMBERS", keys.EXPERIMENTS)))


async def list_experiments(link: Link) -> list[tuple[str, int, ExperimentConfig, int]]:
    """Each live experiment's name, version, configuration and number of decisions."""
    names = await all_names(link)
    rows = await link.all(
        [("HMGET", keys.meta(name), "version", "config", "decisions") for name in names]
    )
    return [
        (name, int(version), ExperimentConfig.model_validate_json(config), int(decisions or 0))
        for name, (version, config, decisions) in zip(names, rows, strict=True)
        if config is not None
    ]


async def read_state(link: Link, name: str, earlier: State | None = None) -> State:
    """Given an `earlier` state, fetch only the arms that changed, and update its `arms`."""
    known = (earlier.changed_at_us, earlier.read_at_us) if earlier else (0, 0)
    reply = await link.one(_SNAPSHOT(_learned_keys(name), *known))
    if reply is None:
        raise UnknownExperimentError(name)
    now_us, version, changed_at, decisions, changed_config, arm_count, changed_arms, packed = reply
    if earlier and changed_config is None:
        config, arms = earlier.config, earlier.arms
    else:
        config, arms = ExperimentConfig.model_validate_json(changed_config), {}
    for arm, totals in zip(changed_arms, _STATS.iter_unpack(packed), strict=True):
        arms[arm.decode()] = Totals(*totals)
    # Forgotten arms are not reported; start afresh before they pile up in the copy.
    if len(arms) > 1.25 * arm_count:
        return await read_state(link, name)
    return State(name, int(version), int(changed_at), config, int(decisions), arms, now_us)
