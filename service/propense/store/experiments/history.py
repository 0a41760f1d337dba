"""An experiment's running totals over time. The learner samples them, so /choose does not."""

import hashlib
import struct
from collections.abc import Sequence
from typing import NamedTuple

from propense.domain.losses import LostValues
from propense.store import keys
from propense.store.experiments.refusals import Refused, recent_refusals
from propense.store.redis.link import Link
from propense.store.redis.memory import Condition, conditions_for
from propense.store.redis.script import Script
from propense.store.verdicts.losses import unpack_losses

# Seconds between samples, and how many are kept: 10 minutes, a day and 30 days of traffic.
STEPS = {5: 120, 900: 96, 21_600: 120}
ARMS_SAMPLED = 31
RECENT_S = 600

_RECORD = Script("experiments/record_history")
_ACTIVITY = Script("experiments/activity")
_TOTALS = struct.Struct("<ddddd")
_ARM = struct.Struct("<12sd")
_ALL_ARMS = b"all arms    "  # in the place of a tag


class Sample(NamedTuple):
    """An experiment's running totals at one time."""

    at_us: float
    decisions: float
    rewards: float
    late: float
    earned: float
    all_pulls: float | None  # None in a sample of release 0.1
    pulls: dict[bytes, float]  # by `arm_tag`

    @classmethod
    def unpack(cls, packed: bytes) -> "Sample":
        pulls = dict(_ARM.iter_unpack(packed[_TOTALS.size :]))
        return cls._make((*_TOTALS.unpack_from(packed), pulls.pop(_ALL_ARMS, None), pulls))


def arm_tag(arm: str) -> bytes:
    """A short digest of an arm's id, so that a sample's size does not depend on users' text."""
    return hashlib.sha1(arm.encode(), usedforsecurity=False).hexdigest()[:12].encode()


def history_keys(name: str) -> list[str]:
    return [keys.history(name, step_s) for step_s in STEPS]


async def record_history(link: Link, names: Sequence[str]) -> None:
    """Samples the totals where a step has passed. A full Redis just leaves a gap."""
    steps = [part for step_s, kept in STEPS.items() for part in (step_s * 1_000_000, kept)]
    used = (
        [keys.meta(n), keys.stats(n), keys.touched(n), keys.seeds(n), *history_keys(n)]
        for n in names
    )
    await link.each([_RECORD(some, ARMS_SAMPLED, _ALL_ARMS, *steps) for some in used])


async def read_history(link: Link, name: str, step_s: int) -> list[Sample]:
    """The samples, oldest first. The newest fine one ends them, to reach the present."""
    packed, newest = await link.all(
        [
            ("LRANGE", keys.history(name, step_s), 0, -1),
            ("LRANGE", keys.history(name, min(STEPS)), -1, -1),
        ]
    )
    return sorted(map(Sample.unpack, {*packed, *newest}), key=lambda sample: sample.at_us)


class PresentWindow(NamedTuple):
    """What has happened since the windows were last changed."""

    since_version: int = 0
    is_new: bool = False  # It was set in the last RECENT_S.
    rewards: int = 0
    late: int = 0


class Activity(NamedTuple):
    """The counts and times that tell whether an experiment is in trouble."""

    archive_lag_s: float
    decisions: int
    rewards: int
    # Since the last reward, or else since the experiment was made.
    unrewarded_decisions: int
    unrewarded_s: float
    # In the last RECENT_S.
    recent_rewards: int
    recent_late: int
    recent_decisions: int = 0
    late: int = 0  # rewards in all that came after their window
    window: PresentWindow = PresentWindow()
    refusals: Sequence[Refused] = ()
    losses: Sequence[LostValues] = ()  # that have grown in the last RECENT_S
    decisions_at_unit: int = 0  # that there had been by the last one with a unit
    was_refused_room: bool = False  # in the last minute
    redis: Condition = Condition()
    stale_s: float = 0.0  # the age of the oldest decision or reward that a model has yet to learn


async def read_activity(link: Link, names: Sequence[str]) -> list[Activity]:
    step_s = min(STEPS)
    used = (
        [keys.meta(n), keys.closing(n), keys.history(n, step_s), keys.refusals(n), keys.lost(n)]
        for n in names
    )
    calls = [_ACTIVITY(some, RECENT_S * 1_000_000, STEPS[step_s]) for some in used]
    found, replies, servers = [], await link.all(calls), await conditions_for(link, names)
    for server, (now_us, lag_us, totals, before, refusals, lost) in zip(
        servers, replies, strict=True
    ):
        decisions, rewards, late, decisions_then, rewarded_at, at_unit, no_room_at, stale_since = (
            int(n or 0) for n in totals[:-4]
        )
        since, set_at, earlier_late, earlier_rewards = (int(n or 0) for n in totals[-4:])
        is_new = now_us - set_at < RECENT_S * 1e6
        then = Sample.unpack(before or bytes(_TOTALS.size))
        found.append(
            Activity(
                archive_lag_s=lag_us / 1e6,
                decisions=decisions,
                rewards=rewards,
                late=late,
                window=PresentWindow(since, is_new, rewards - earlier_rewards, late - earlier_late),
                unrewarded_decisions=decisions - decisions_then,
                unrewarded_s=(now_us - rewarded_at) / 1e6,
                recent_rewards=rewards - int(then.rewards),
                recent_decisions=decisions - int(then.decisions),
                recent_late=late - int(then.late),
                refusals=recent_refusals(refusals, now_us),
                losses=[o for o in unpack_losses(lost) if o.last_at_s > now_us / 1e6 - RECENT_S],
                decisions_at_unit=at_unit,
                was_refused_room=now_us - no_room_at < 60e6,
                redis=server,
                stale_s=(now_us - stale_since) / 1e6 if stale_since else 0.0,
            )
        )
    return found
