"""Moves the state of an earlier release to the present format, while no service is running.

Every step can be repeated, so an upgrade that is killed is finished by running it again.
"""

from collections.abc import Callable
from contextlib import suppress

from propense.domain.decision import REWARD
from propense.domain.errors import UnknownExperimentError
from propense.evaluation.pipeline.survey import Span
from propense.jobs import trials
from propense.store import keys
from propense.store.checks import STATE_FORMAT, UPGRADING, check_server
from propense.store.experiments.reading import all_names
from propense.store.experiments.versions import read_versions
from propense.store.redis.link import Link
from propense.store.upgrades import format1, format2
from propense.store.verdicts.trials import TrialRecord, read_sums, trial_with


async def upgrade(link: Link, progress: Callable[[float], None]) -> bool:
    """Upgrades a Redis if it needs that, and says whether it did."""
    if await check_server(link):
        return False
    await link.one(("SET", keys.FORMAT, UPGRADING), durable=True)
    names = await all_names(link)
    for done, name in enumerate(names, 1):
        await format1.rewrite_records(link, name)
        with suppress(UnknownExperimentError):  # A deleted one has only its open decisions.
            await format2.restate_settings(link, name)
            await format2.rewrite_units(link, name)
            await format2.drop_holdout_sums(link, name)
            await _carry_trial_over(link, name)
        await format2.measure_buckets(link, name)
        progress(done / len(names))
    for name in await all_names(link, keys.MODELS):
        await format2.split_model(link, name)
    await link.one(("SET", keys.FORMAT, STATE_FORMAT), durable=True)
    return True


async def _carry_trial_over(link: Link, name: str) -> None:
    """A trial goes on from its sums, unless they were of single slots or of first visits."""
    if not (old := await format2.read_old_trial(link, name)):
        return None
    closed_through = old["verdicts"]["exact"]["closed_through"]
    record = TrialRecord.model_validate(old | {"findings": {}, "closed_through": closed_through})
    trial = await trial_with(link, name, record)
    if not (trial and trial.record and (challenger := trial.live.config.challenger)):
        return await format2.replace_trial(link, name, None)
    running = trials.resumed(trial, await read_sums(link, name), 0)
    tally = running[REWARD].tally
    if trial.live.config.sticky_s or tally.rows > tally.decisions:
        return await format2.replace_trial(link, name, None)
    kept = await read_versions(link, name, range(trial.since_version, trial.live.number + 1))
    last_us = record.closed_through.timestamp() * 1e6 - trial.live.config.reward_window_s * 1e6
    for one in running.values():
        one.first_version, one.times = trial.since_version, Span(kept[0].at_us, last_us)
        # Each row's share was not summed. The highest of the trial's makes a guardrail's test safe.
        shares = [version.config.challenger or challenger for version in kept]
        one.tally.shares = one.tally.decisions * max(each.share for each in shares)
    carried = trials.record_of(trial, running, record.closed_through)
    return await format2.replace_trial(
        link, name, carried.model_dump_json(), trials.packed(running)
    )
