"""What is arriving from apps: the events and what became of them, and the refused requests."""

import asyncio
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from propense.domain.callers import Caller
from propense.domain.events import EventCounts, is_within
from propense.store import keys
from propense.store.crediting.credits import read_counts
from propense.store.experiments.history import read_activity
from propense.store.experiments.reading import list_experiments
from propense.store.experiments.versions import live_version
from propense.store.people.arrivals import read_arrivals
from propense.store.redis.link import Link


class EventKind(BaseModel):
    """The events of one name."""

    name: str
    received: int = 0
    latest: datetime | None = Field(default=None, description="When one was last received.")
    experiments: dict[str, EventCounts] = Field(default={}, description="That credit them.")


class RefusalReport(BaseModel):
    """The requests that were refused with one code."""

    code: str
    requests: int
    message: str = Field(description="Of the latest.")


async def refusal_reports(link: Link, name: str) -> list[RefusalReport]:
    await live_version(link, name)  # It refuses an unknown name.
    [activity] = await read_activity(link, [name])
    return [RefusalReport(**one._asdict()) for one in activity.refusals]


async def event_kinds(link: Link, caller: Caller) -> list[EventKind]:
    """Those that have arrived or are awaited. A limited key sees only what is its own."""
    listed = await list_experiments(link, keys.TAKING_EVENTS)
    own = [one for one in listed if caller.reaches(one.name)]
    counts = await asyncio.gather(*(read_counts(link, one.name, one.config) for one in own))
    kinds: dict[str, EventKind] = {}
    for experiment, by_name in zip(own, counts, strict=True):
        for name, found in by_name.items():
            kinds.setdefault(name, EventKind(name=name)).experiments[experiment.name] = found
    for scope, name, events, latest_us in await read_arrivals(link):
        takers = kinds[name].experiments if name in kinds else ()
        is_own = caller.patterns is None or scope == " ".join(caller.patterns)
        if is_own or any(is_within(scope, experiment) for experiment in takers):
            kind, latest = (
                kinds.setdefault(name, EventKind(name=name)),
                datetime.fromtimestamp(latest_us / 1e6, UTC),
            )
            kind.received, kind.latest = (
                kind.received + int(events),
                max(kind.latest or latest, latest),
            )
    return sorted(kinds.values(), key=lambda kind: kind.name)
