"""What an experiment's closed decisions add up to: its metrics, its holdout and its best arms.

The archiver writes these in the step that frees the decisions, so each row counts once.
"""

from typing import NamedTuple

from pydantic import BaseModel

from propense.domain.verdict import HoldoutVerdict
from propense.store import keys
from propense.store.experiments.versions import Stretch, Version, first_alike, live_version
from propense.store.redis.link import Link
from propense_policies.arrays import Bounds


class MetricTotals(BaseModel):
    """One metric's sums over the closed decisions."""

    range: Bounds  # A metric that gets another starts again.
    decisions: int = 0
    total: float = 0.0
    by_arm: dict[str, tuple[int, float]] = {}  # rows and their total, the latest arms last


class HoldoutRecord(Stretch):
    """The verdict on a holdout, and the versions that it covers."""

    verdict: HoldoutVerdict


class ClosedTotals(BaseModel):
    """The document in the field `totals` of an experiment's `meta`."""

    born: int  # the first version since the experiment was last created
    metrics: dict[str, MetricTotals] = {}
    holdout: HoldoutRecord | None = None
    beaten: dict[int, list[int]] = {}  # by checksum: the arms that each is proved better than
    # Among the deferred draws that were shown: each arm's plays, and their mean and variance.
    activated: dict[str, tuple[float, float, float]] = {}


class LiveTotals(NamedTuple):
    """The live version, and the stored totals that still apply to it."""

    live: Version
    holdout_since: int  # the first version with the present holdout
    totals: ClosedTotals  # without whatever has been redefined since


async def read_totals(link: Link, name: str) -> LiveTotals:
    """The totals that fit the live configuration. Raises UnknownExperimentError."""
    # In this order, the record is never of a later version than `live`.
    document, born = await link.one(("HMGET", keys.meta(name), "totals", "born"))
    live = await live_version(link, name)
    totals = ClosedTotals(born=int(born or live.number))
    if document and (stored := ClosedTotals.model_validate_json(document)).born == totals.born:
        totals = stored
    ranges = {metric: one.range for metric, one in live.config.metrics.items()}
    totals.metrics = {n: one for n, one in totals.metrics.items() if one.range == ranges.get(n)}
    since = live.number
    if live.config.holdout:
        since = await first_alike(link, name, live, totals.holdout, lambda one: one.holdout_terms)
    if totals.holdout and totals.holdout.since_version != since:
        totals.holdout = None
    return LiveTotals(live, since, totals)


async def read_sums(link: Link, name: str) -> bytes | None:
    sums: bytes | None = await link.one(("GET", keys.holdout(name)))
    return sums
