"""An experiment's past: its traffic over time, for charts, and its versions."""

from datetime import UTC, datetime
from itertools import pairwise
from typing import Literal

from pydantic import BaseModel, Field

from propense.domain.experiment import ExperimentConfig
from propense.domain.verdict import TrialVerdict
from propense.store.experiments.history import ARMS_SAMPLED, STEPS, Sample, arm_tag, read_history
from propense.store.experiments.reading import read_experiment
from propense.store.experiments.versions import live_version, read_versions
from propense.store.redis.link import Link

Span = Literal["minutes", "day", "month"]

_STEP_OF = dict(zip(("minutes", "day", "month"), STEPS, strict=True))
_START = Sample(0, 0, 0, 0, 0, 0, {})
_SAMPLING_S = 10  # within which a learner takes a sample that is due


class Point(BaseModel):
    """What happened in one step."""

    start: datetime
    at: datetime = Field(description="When its totals were taken.")
    decisions: int
    rewards: int
    late_rewards: int
    reward_sum: float = Field(description="By when it arrived, which may be after its decision.")
    all_pulls: int = Field(description="Of all the arms together.")
    pulls: dict[str, int] = Field(description=f"Of at most {ARMS_SAMPLED} of the busiest arms.")


class History(BaseModel):
    step_s: int
    start: datetime = Field(description="Of the span. After a quiet spell, some points are older.")
    end: datetime
    points: list[Point] = Field(description="Oldest first. A step without traffic has none.")


class VersionReport(BaseModel):
    version: int
    created_at: datetime
    source: str = Field(
        description="put, patch, promote, automatic promotion, automatic end, rollback to N, "
        "or config file."
    )
    changed: list[str] = Field(description="The fields that differ from the version before.")
    config: ExperimentConfig
    evidence: TrialVerdict | None = Field(description="The verdict that led to it, if one did.")


async def version_reports(
    link: Link, name: str, before: int | None, limit: int
) -> list[VersionReport]:
    """Up to `limit` versions, newest first, and only those older than `before`."""
    newest = (await live_version(link, name)).number
    newest = min(newest, before - 1) if before else newest
    found = await read_versions(link, name, range(newest, newest - limit - 1, -1))
    return [
        VersionReport(
            version=version.number,
            created_at=_time(version.at_us / 1e6),
            source=version.source,
            changed=list(version.config.differences_from(earlier.config)) if earlier else [],
            config=version.config,
            evidence=version.evidence,
        )
        for version, earlier in zip(found[:limit], [*found[1:], None], strict=False)
    ]


async def history(link: Link, name: str, span: Span) -> History:
    step_s, stored = _STEP_OF[span], await read_experiment(link, name)
    arms = {arm_tag(arm): arm for arm in stored.arms}
    samples = await read_history(link, name, step_s)
    if len(samples) < STEPS[step_s]:
        samples.insert(0, _START)

    def start_of(at_us: float) -> int:
        # A step's traffic is sampled just after its end.
        return int(at_us / 1e6 - min(_SAMPLING_S, step_s)) // step_s * step_s

    first_s = int(stored.read_at_us / 1e6) // step_s * step_s - (STEPS[step_s] - 1) * step_s
    last_of_step = {start_of(sample.at_us): sample for sample in samples[1:]}
    pairs = zip(last_of_step, pairwise([samples[0], *last_of_step.values()]), strict=True)
    points = [_point(start_s, *pair, arms) for start_s, pair in pairs]
    return History(
        step_s=step_s,
        start=_time(first_s),
        end=_time(first_s + STEPS[step_s] * step_s),
        points=[one for one in points if one.decisions or one.rewards or one.late_rewards],
    )


def _point(start_s: int, before: Sample, after: Sample, arms: dict[bytes, str]) -> Point:
    # An arm that a full sample leaves out may have had pulls by then.
    known = before.pulls if len(before.pulls) >= ARMS_SAMPLED else arms
    pulls = {
        arms[tag]: round(total - before.pulls.get(tag, 0))
        for tag, total in after.pulls.items()
        if tag in known and tag in arms
    }
    pulls_before, pulls_after = (
        one.decisions if one.all_pulls is None else one.all_pulls for one in (before, after)
    )
    return Point(
        start=_time(start_s),
        at=_time(after.at_us / 1e6),
        decisions=round(after.decisions - before.decisions),
        rewards=round(after.rewards - before.rewards),
        late_rewards=round(after.late - before.late),
        reward_sum=after.earned - before.earned,
        all_pulls=round(pulls_after - pulls_before),
        pulls={arm: count for arm, count in pulls.items() if count > 0},
    )


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
