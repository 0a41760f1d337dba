"""The archiver's part in a live trial: it adds each batch of closed decisions to the findings."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, get_args

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from propense.domain.decision import REWARD
from propense.domain.errors import UnknownExperimentError
from propense.domain.findings import Measure
from propense.domain.stays import challenger_weight, checksum
from propense.domain.verdict import LiveMethod
from propense.evaluation.live.learning_curve import GROWTH
from propense.evaluation.live.running import RunningTrial
from propense.evaluation.sums.additive import pack, unpack
from propense.jobs.closed_rows import ClosedRows
from propense.log.values.metrics import rows_measuring
from propense.store.archiving.closed import NO_STATE, UNCHANGED, RunningState
from propense.store.redis.link import Link
from propense.store.verdicts.trials import LiveTrial, TrialRecord, read_sums, read_trial


async def trial_after(link: Link, name: str, closed: ClosedRows, through_us: int) -> RunningState:
    """What Redis is to hold of the trial once these rows are archived."""
    trial = None
    with suppress(UnknownExperimentError):
        trial = await read_trial(link, name)
    if trial is None:
        return NO_STATE
    if not len(_of_trial(closed, trial)):
        return UNCHANGED
    running = resumed(trial, await read_sums(link, name), closed.after_us)
    add_rows(running, trial, closed)
    if not running[REWARD].tally.rows:
        return UNCHANGED
    record = record_of(trial, running, datetime.fromtimestamp(through_us / 1e6, UTC))
    return RunningState(record.model_dump_json(), packed(running))


def resumed(trial: LiveTrial, sums: bytes | None, after_us: int) -> dict[str, RunningTrial]:
    """An evaluation of the reward and of each guardrail. One that was redefined starts anew."""
    running = {name: RunningTrial(after_us=after_us) for name in trial.outcomes}
    if trial.record and sums:
        for name, stored in msgspec.msgpack.decode(sums).items():
            if trial.record.guardrails.get(name) == trial.guardrails.get(name):
                unpack(stored, running[name])
    return running


def packed(running: dict[str, RunningTrial]) -> bytes:
    return msgspec.msgpack.encode({name: pack(one) for name, one in running.items()})


def add_rows(running: dict[str, RunningTrial], trial: LiveTrial, closed: ClosedRows) -> None:
    config = trial.live.config
    pieces = [closed]
    if config.challenger_learns:  # Its progress is noted as often, however the rows come.
        pieces = list(closed.in_pieces(running[REWARD].tally.rows, GROWTH))
    for piece in pieces:
        of_trial = _of_trial(piece, trial)
        for name, outcome in trial.outcomes.items():
            rows = rows_measuring(of_trial, name, outcome.terms.range) if name else of_trial
            if len(rows):
                one = running[name]
                one.first_version = min(one.first_version, pc.min(rows["version"]).as_py())
                one.add(rows, outcome)
                if config.sticky_s:
                    _add_stays(one, trial, outcome, piece, rows)
        running[REWARD].curve.note(running[REWARD].tally)


def _of_trial(closed: ClosedRows, trial: LiveTrial) -> pa.Table:
    """The trial's rows, each with its place among all as `row`."""
    is_wanted = pc.field("version") >= trial.since_version
    for column, digest in zip(("model", "challenger_model"), trial.models, strict=True):
        if digest:
            is_wanted &= pc.field(column).cast(pa.string()) == digest
    # A page or a stay from before an upgrade does not say who drew it.
    is_single: Any = False if trial.live.config.sticky_s else pc.field("slot").is_null()
    is_wanted &= pc.field("drawn_by").is_valid() | is_single
    return closed.table.append_column("row", pa.array(np.arange(len(closed)))).filter(is_wanted)


def _add_stays(
    running: RunningTrial, trial: LiveTrial, outcome: Measure, closed: ClosedRows, rows: pa.Table
) -> None:
    """Adds the draws among these rows as stays, and the repeats as revisions of those counted."""
    shares = dict(zip(rows["row"].to_pylist(), rows["challenger_share"].to_pylist(), strict=True))
    blank, models = trial.live.config.blank_values[outcome.name], checksum(*trial.models)
    draws, changes = [], []
    for visit in closed.visits:
        share, origin = shares.get(visit.row), visit.origin
        if share is None:
            continue
        prior = (origin and origin.prior) or 0.0
        if visit.is_draw:
            weight = origin.weight if origin else challenger_weight(visit.page, share)
            draws.append((weight, prior, share, len(visit.page)))
        elif (
            origin
            and origin.version >= running.first_version
            and origin.models == models
            and visit.draw_closed_at_us > running.after_us
        ):
            weight = origin.weight
        else:
            continue
        changes.append((weight, prior, *visit.change(outcome.name, blank)))
    stays = running.tally.stays
    if draws:
        weights, priors, of_draws, slots = np.array(draws).T
        stays.add_draws(weights, priors, float(of_draws.min()), int(slots.max()))
    if changes:
        stays.revise(*np.array(changes).T)


def record_of(
    trial: LiveTrial, running: dict[str, RunningTrial], closed_through: datetime
) -> TrialRecord:
    """The findings by each method, so that a change of method needs no further row."""
    findings = {
        name: {method: one.finding(method, trial.outcomes[name]) for method in get_args(LiveMethod)}
        for name, one in running.items()
        if one.tally.rows
    }
    return TrialRecord(
        since_version=trial.since_version,
        through_version=trial.live.number,
        models=trial.models,
        guardrails=trial.guardrails,
        findings=findings,
        closed_through=closed_through,
    )
