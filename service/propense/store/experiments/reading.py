"""An experiment in Redis: reading its configuration and its arms' totals, and clearing old arms."""

import asyncio
import struct
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from propense.domain.errors import UnknownExperimentError
from propense.domain.experiment import ExperimentConfig
from propense.store import keys
from propense.store.decisions.records import RECORD_LUA
from propense.store.experiments.arm_stats import StoredArms, Totals
from propense.store.experiments.shifts import load_shift
from propense.store.redis.link import Link
from propense.store.redis.script import Command, Script, in_pieces, lua
from propense_policies.arrays import Floats
from propense_policies.state.counts import ArmCounts
from propense_policies.state.delays import BINS, Delays
from propense_policies.state.forgetting import Forgetting
from propense_policies.state.pending import Pending

_SNAPSHOT = Script("experiments/snapshot")
_ENDED_HALF_LIFE = struct.Struct("<dd")  # when it ended and how long it was, in microseconds
_CLEAR = Script("experiments/clear_absent")
_CLEAR_UNITS = Script("experiments/clear_units", RECORD_LUA, lua("decisions/units"))
_WITHDRAWAL = struct.Struct("<II")
_MAX_AT_ONCE = 10_000
_PARSE_FOR_S, _PAUSE_S = 0.01, 0.005


@dataclass(frozen=True)
class StoredExperiment:
    """An experiment at one instant of Redis's clock."""

    name: str
    version: int
    born: int  # its first version since it was last created
    changed_at_us: int
    config: ExperimentConfig
    decisions: int
    model_revision: int
    shifted_at_us: int
    counts: ArmCounts
    delays: Delays  # from a decision to its reward
    # By a policy's checksum, the version up to which its draws no longer bind their units.
    withdrawn: dict[int, int]
    read_at_us: int
    # Both by this process's monotonic clock.
    asked_at_us: int
    received_at_us: int
    _fetched: tuple[list[str], Floats]

    @cached_property
    def arms(self) -> dict[str, Totals]:
        """The arms that this read fetched, from the least to the most recently played."""
        arms, totals = self._fetched
        return dict(zip(arms, map(Totals._make, totals.tolist()), strict=True))


class Given(NamedTuple):
    """What some arms' totals hold, beside decisions that were drawn alike for all visitors."""

    sums: Floats  # of the initial counts: rows of pulls, rewards and squared rewards
    at_s: Floats
    taught: Floats  # pulls
    was_personal: bool  # whether any version let the visitor sway the choice


class ListedExperiment(NamedTuple):
    """An experiment as a listing has it, without its arms' totals."""

    name: str
    version: int
    config: ExperimentConfig
    decisions: int


async def all_names(link: Link, listing: str = keys.EXPERIMENTS) -> list[str]:
    """The names in a listing, those of deleted experiments included."""
    return sorted(name.decode() for name in await link.one(("SMEMBERS", listing)))


async def list_experiments(link: Link, listing: str = keys.EXPERIMENTS) -> list[ListedExperiment]:
    names = await all_names(link, listing)
    rows = await link.all(
        [("HMGET", keys.meta(name), "version", "config", "decisions") for name in names]
    )
    listed, pause_at = [], time.monotonic() + _PARSE_FOR_S
    for name, (version, document, decisions) in zip(names, rows, strict=True):
        if time.monotonic() > pause_at:  # A worker has decisions to make too.
            await asyncio.sleep(_PAUSE_S)
            pause_at = time.monotonic() + _PARSE_FOR_S
        if document is not None:
            config = ExperimentConfig.model_validate_json(document)
            listed.append(ListedExperiment(name, int(version), config, int(decisions or 0)))
    return listed


async def read_experiment(
    link: Link, name: str, earlier: StoredExperiment | None = None, to_decide: bool = False
) -> StoredExperiment:
    """The experiment now. After an `earlier` read, only arms that have changed are fetched.

    If it is only `to_decide` by, no arm is fetched for a catalogue or a trained model, unless a
    policy goes by their totals.
    """
    asked_at_us, known = time.monotonic_ns() // 1000, (0, 0, 0)
    if earlier:
        known = earlier.changed_at_us, earlier.read_at_us, asked_at_us - earlier.asked_at_us
    reply = await link.one(_SNAPSHOT(keys.statistics(name), *known, int(to_decide)))
    if reply is None:
        raise UnknownExperimentError(name)
    received_at_us = time.monotonic_ns() // 1000
    now_us, numbers, changed, arm_count, fetched, pieces, histograms = reply
    version, changed_at_us, decisions, revision, more_pulls, shifted_at_us, born = map(int, numbers)
    if earlier and changed is None:
        config, counts, withdrawn = earlier.config, earlier.counts, earlier.withdrawn
    else:
        config = ExperimentConfig.model_validate_json(changed[0])
        counts = _new_counts(config, unpack_forgetting(*changed[1:3]))
        withdrawn = dict(_WITHDRAWAL.iter_unpack(changed[3] or b""))
    arms, now_s = [arm.decode() for arm in fetched], now_us / 1e6
    entries = StoredArms(list(chain.from_iterable(pieces)))
    totals = entries.totals.T
    counts.restore(arms, totals[2:5], totals[5] / 1e6, now_s, entries.in_slots, entries.given)
    delays, of_stays = (
        Delays(np.frombuffer(one or bytes(8 * BINS), "<f8"), decisions + more_pulls)
        for one in histograms
    )
    assert counts.pending is not None
    own_delays = list(zip(entries.delays, totals[0].tolist(), strict=True))
    counts.pending.restore(
        arms, entries.cohorts, of_stays if config.sticky_s else delays, now_s, own_delays
    )
    # Forgotten arms are not reported; start afresh before they pile up in the copy.
    if len(counts.columns) > 1.25 * arm_count:
        return await read_experiment(link, name, None, to_decide)
    if shifted_at_us != (earlier.shifted_at_us if earlier and changed is None else 0):
        await load_shift(link, name, counts)
    return StoredExperiment(
        name=name,
        version=version,
        born=born,
        changed_at_us=changed_at_us,
        config=config,
        decisions=decisions,
        model_revision=revision,
        shifted_at_us=shifted_at_us,
        counts=counts,
        delays=delays,
        withdrawn=withdrawn,
        read_at_us=now_us,
        asked_at_us=asked_at_us,
        received_at_us=received_at_us,
        _fetched=(arms, entries.totals),
    )


def _new_counts(config: ExperimentConfig, forgetting: Forgetting) -> ArmCounts:
    (low, high), default = config.reward_range, config.default_reward
    given = config.initial_counts.values()
    # The least share of pulls that must have had a reward, for the initial counts to come about.
    rewarded = sum(abs(one.reward_sum - default * one.pulls) for one in given)
    known_rate = rewarded / max(high - default, default - low) / (sum(o.pulls for o in given) + 1)
    pending = Pending(config.reward_window_s, forgetting, known_rate, stay_s=config.sticky_s or 0)
    return ArmCounts(
        forgetting=forgetting, reward_range=(low, high), default_reward=default, pending=pending
    )


def unpack_forgetting(half_life_us: bytes | None, ended: bytes | None) -> Forgetting:
    earlier = [(end / 1e6, us / 1e6) for end, us in _ENDED_HALF_LIFE.iter_unpack(ended or b"")]
    return Forgetting(float(half_life_us) / 1e6 if half_life_us else None, tuple(earlier))


async def read_given(link: Link, name: str, arms: Sequence[str]) -> Given:
    seeds = [("HMGET", keys.seeds(name), *some) for some in in_pieces(arms)]
    was_personal, *pieces = await link.all([("HEXISTS", keys.meta(name), "personal"), *seeds])
    packed = b"".join((one or b"").ljust(40, b"\0") for one in chain.from_iterable(pieces))
    columns = np.frombuffer(packed, "<f8").reshape(-1, 5).T
    return Given(columns[:3], columns[3] / 1e6, columns[4], bool(was_personal))


async def mark_offered(link: Link, stored: StoredExperiment, arms: Iterable[str]) -> None:
    """Notes that these arms are still on offer, so that they are not cleared."""
    for some in in_pieces([arm for arm in arms if arm in stored.counts.columns]):
        scored = [part for arm in some for part in (stored.read_at_us, arm)]
        await link.one(("ZADD", keys.touched(stored.name), "XX", "GT", *scored))


async def clear_units(link: Link, names: list[str]) -> None:
    """Frees these experiments' sticky units and stays whose time is up, a few at a time."""
    while names:
        calls = [_CLEAR_UNITS(keys.for_deciding(name)) for name in names]
        names = [
            name for name, more in zip(names, await link.each(calls), strict=True) if more == 1
        ]


async def count_units(link: Link, name: str) -> int:
    return int(await link.one(("HLEN", keys.units(name)[0])))


async def clear_absent(link: Link, experiments: Sequence[ListedExperiment]) -> None:
    """Clears the arms that have long been neither configured nor offered."""

    def clearing(one: ListedExperiment, most_listed: int, *arms: str) -> Command:
        # An arm must outlast its open decisions, whose rewards correct its totals.
        age_us = round(max(one.config.forget_arms_after_s, one.config.longest_window_s) * 1e6)
        return _CLEAR(
            [*keys.statistics(one.name), keys.parts(one.name), keys.shift(one.name)],
            age_us,
            most_listed,
            *arms,
        )

    listed = await link.each([clearing(one, _MAX_AT_ONCE) for one in experiments])
    for one, old in zip(experiments, listed, strict=True):
        is_listed = isinstance(old, list) and old
        if is_listed and (absent := {arm.decode() for arm in old}.difference(one.config.arm_ids)):
            await link.one(clearing(one, 0, *absent))
