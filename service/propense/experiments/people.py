"""All that Redis holds of one person, for an admin to look at."""

import asyncio
import time
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from propense.domain.units import sticky_digest
from propense.serving.people import People
from propense.store.decisions.visits import read_sticky_arms
from propense.store.experiments.reading import list_experiments
from propense.store.redis.link import Link

_MOST_LISTED = 100


class EventReport(BaseModel):
    time: datetime
    name: str
    value: float
    item: str | None


class DecisionReport(BaseModel):
    decision_id: str
    experiment: str
    time: datetime
    arms: list[str] = Field(description="One for each slot.")
    shown: bool | None = Field(description="Null for a deferred one that has closed.")


class UnitReport(BaseModel):
    unit: str
    ids: list[str] = Field(description="All of the person's, as they are stored.")
    sticky_arms: dict[str, list[str]] = Field(description="By experiment, one for each slot.")
    events: list[EventReport] = Field(description=f"The latest {_MOST_LISTED}, from the last.")
    decisions: list[DecisionReport] = Field(description="Likewise, of those that are remembered.")


async def unit_report(link: Link, people: People, unit: str) -> UnitReport:
    ids = await people.ids_of(unit)
    past = [one for id in ids for one in await people.records.events_of(id)]
    experiments = await list_experiments(link)
    visits = await asyncio.gather(*(people.visits_of(one.name, ids) for one in experiments))
    decisions = [
        DecisionReport(
            decision_id=f"{one.name}.{visit.token.hex()}",
            experiment=one.name,
            time=_time(visit.decided_us),
            arms=list(visit.arms),
            shown=visit.is_shown or (False if visit.closes_us > time.time() * 1e6 else None),
        )
        for one, some in zip(experiments, visits, strict=True)
        for visit in some[-_MOST_LISTED:]
    ]
    sticky = {}
    for one in experiments:
        if one.config.sticky_s:
            first = await people.first_id(one.name, ids) or people.pseudonyms.of(unit)
            sticky[one.name] = await read_sticky_arms(link, one.name, sticky_digest(first))
    latest = sorted(past, key=lambda one: -one.time_us)[:_MOST_LISTED]
    return UnitReport(
        unit=unit,
        ids=sorted(await people.records.ids_of(people.pseudonyms.of(unit))),
        sticky_arms={name: arms for name, arms in sticky.items() if arms},
        events=[EventReport(time=_time(one.time_us), **one._asdict()) for one in latest],
        decisions=sorted(decisions, key=lambda one: one.time, reverse=True)[:_MOST_LISTED],
    )


def _time(microseconds: float) -> datetime:
    return datetime.fromtimestamp(microseconds / 1e6, UTC)
