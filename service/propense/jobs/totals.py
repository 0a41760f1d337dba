"""The archiver's part in an experiment's status: its metrics, its holdout and its best arms."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from propense.domain.errors import UnknownExperimentError
from propense.domain.experiment import blank_value
from propense.evaluation.live.arm_pairs import MOST_ARMS, ArmPairs
from propense.evaluation.live.running import RunningHoldout
from propense.evaluation.sums.additive import pack, unpack
from propense.jobs.closed_rows import ClosedRows
from propense.jobs.plays import add_activations, plays_in
from propense.log.values.metrics import reported_values, rows_measuring
from propense.store.archiving.closed import NO_STATE, UNCHANGED, RunningState
from propense.store.redis.link import Link
from propense.store.verdicts.losses import read_losses
from propense.store.verdicts.totals import (
    HoldoutRecord,
    LiveTotals,
    MetricTotals,
    read_sums,
    read_totals,
)

_MOST_ARMS = 200  # for which a metric is kept


async def totals_after(link: Link, name: str, closed: ClosedRows | None) -> RunningState:
    """What Redis is to hold of the totals once these rows are archived, if there are any."""
    try:
        found = await read_totals(link, name)
    except UnknownExperimentError:
        return NO_STATE
    config, totals = found.live.config, found.totals
    if not (closed or config.holdout):
        return UNCHANGED
    stored = await read_sums(link, name)
    sums: dict[str, Any] = msgspec.msgpack.decode(stored) if stored else {}
    sums = sums if sums.get("born") == totals.born else {"born": totals.born}
    if closed:
        shown = (
            closed.table.filter(pc.field("shown") & (pc.field("version") >= totals.born))
            if config.metrics
            else closed.table
        )
        for metric, defined in config.metrics.items():
            if len(rows := rows_measuring(shown, metric, defined.range)):
                _add(
                    totals.metrics.setdefault(metric, MetricTotals(range=defined.range)),
                    rows,
                    metric,
                )
        add_activations(totals, closed)
        if config.treats_visitors_alike and len(config.arms) <= MOST_ARMS:
            _compare_arms(found, sums, closed)
    if not totals.holdout:
        sums.pop("holdout", None)
    if config.holdout and 0 < config.holdout.share < 1:
        await _judge_holdout(link, name, found, sums, closed)
    document = totals.model_dump_json(exclude_computed_fields=True)
    return RunningState(document, msgspec.msgpack.encode(sums))


def _compare_arms(found: LiveTotals, sums: dict[str, Any], closed: ClosedRows) -> None:
    config, pairs = found.live.config, ArmPairs(after_us=closed.after_us)
    if "arms" in sums:
        unpack(sums["arms"], pairs)
    for plays in plays_in(closed, found.totals.born, pairs.after_us):
        pairs.add(plays, config.half_life_s)
    found.totals.beaten, sums["arms"] = pairs.beaten(config.reward_range), pack(pairs)


async def _judge_holdout(
    link: Link, name: str, found: LiveTotals, sums: dict[str, Any], closed: ClosedRows | None
) -> None:
    (live, since, totals), running = found, RunningHoldout()
    assert live.config.holdout is not None
    share, bounds = live.config.holdout.share, live.config.reward_range
    if "holdout" in sums:
        unpack(sums["holdout"], running)
    if closed:  # A row from before an upgrade has no share.
        is_wanted = (pc.field("version") >= since) & pc.field("holdout_share").is_valid()
        if len(rows := closed.table.filter(is_wanted)):
            running.add(rows, bounds)
    if running.rows:
        losses = [one for one in await read_losses(link, name) if one.version >= since]
        verdict = running.verdict(share, bounds, since, losses)
        totals.holdout = HoldoutRecord(
            since_version=since, through_version=live.number, verdict=verdict
        )
        sums["holdout"] = pack(running)


def _add(totals: MetricTotals, rows: pa.Table, metric: str) -> None:
    values = reported_values(rows["metrics"].combine_chunks(), metric)
    unreported = blank_value(totals.range)  # It counts once for a whole page.
    decisions = pc.count_distinct(rows["decision_id"]).as_py()
    reporting = pc.count_distinct(rows["decision_id"].filter(pa.array(~np.isnan(values)))).as_py()
    totals.decisions += decisions
    totals.total += float(np.nansum(values)) + unreported * (decisions - reporting)
    # On a page, a metric that names no slot is logged with the first, whose arm may be blameless.
    alone = pa.table({"arm": rows["arm"], "value": np.nan_to_num(values, nan=unreported)})
    by_arm = alone.filter(rows["slot"].is_null()).group_by("arm")
    sums = by_arm.aggregate([("value", "count"), ("value", "sum")])
    for one in sums.sort_by("value_count").to_pylist():  # The busiest are the last to be dropped.
        count, total = totals.by_arm.pop(one["arm"], (0, 0.0))
        totals.by_arm[one["arm"]] = count + one["value_count"], total + one["value_sum"]
    totals.by_arm = dict(list(totals.by_arm.items())[-_MOST_ARMS:])
