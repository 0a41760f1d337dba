"""The verdict of the trial that is running."""

import time
from collections.abc import Sequence
from contextlib import suppress

from pydantic import BaseModel, Field

from propense.domain.callers import Caller
from propense.domain.decision import REWARD
from propense.domain.errors import UnknownExperimentError
from propense.domain.findings import Finding, Judged, Measure, together
from propense.domain.losses import LostValues
from propense.domain.observation import Observation
from propense.domain.steps import Step, next_step
from propense.domain.verdict import Lift, TrialVerdict, time_for
from propense.domain.wording import against_champion
from propense.experiments.so_far import standing_so_far
from propense.store.redis.link import Link
from propense.store.verdicts.losses import read_losses
from propense.store.verdicts.trials import LiveTrial, names_with_verdicts, read_trial

_NO_ROWS = (
    "None of its decisions has been counted yet. Each counts once its reward window has closed "
    "and the archiver has run, unless it was made in shadow mode."
)


class VerdictReport(BaseModel):
    challenger: TrialVerdict | None = Field(description="Null if no trial is running.")


async def live_verdict(link: Link, name: str) -> TrialVerdict | None:
    if (trial := await read_trial(link, name)) is None:
        return None
    verdict, _ = await judge_trial(link, name, trial)
    verdict.so_far = await standing_so_far(link, name, trial)
    return verdict


async def judge_trial(link: Link, name: str, trial: LiveTrial) -> tuple[TrialVerdict, Step]:
    return verdict_of(trial, await read_losses(link, name), time.time())


async def live_verdicts(link: Link, caller: Caller) -> dict[str, TrialVerdict]:
    """Those of the trials that have counted a row, within the caller's reach."""
    found = {}
    for name in filter(caller.reaches, await names_with_verdicts(link)):
        with suppress(UnknownExperimentError):
            if verdict := await live_verdict(link, name):
                found[name] = verdict
    return found


def verdict_of(
    trial: LiveTrial, losses: Sequence[LostValues], now_s: float
) -> tuple[TrialVerdict, Step]:
    """The verdict that follows from the findings as things stand now, and any automatic step."""
    config, challenger = trial.live.config, trial.live.config.challenger
    assert challenger is not None
    findings = {name: _finding(trial, outcome) for name, outcome in trial.outcomes.items()}
    judged = {name: Judged(findings[name], one, losses) for name, one in trial.outcomes.items()}
    reward, found = judged.pop(REWARD).verdict(), findings[REWARD]
    guardrails = {name: one.as_guardrail() for name, one in judged.items()}
    reward.lost = together([one.lost for one in (reward, *guardrails.values())])
    more_rows = found.more_rows_needed if reward.verdict == "undecided" else None
    more = more_rows and more_rows * found.observations / found.rows
    for name, one in {REWARD: reward, **guardrails}.items():
        one.reason = against_champion(one, name, more)
    gain = reward.gain.value if reward.gain and reward.verdict != "not_estimable" else None
    verdict = TrialVerdict(
        **dict(reward),
        more_rows_needed=more_rows,
        more_time_needed_s=time_for(more_rows, found.rows, found.span_s),
        total_gain=gain and gain * found.share * found.observations,
        guardrails=guardrails,
        method=challenger.method_for(config.reward_range),
        since_version=trial.since_version,
        closed_through=trial.record and trial.record.closed_through,
        slots_interact=found.slots_interact,
    )
    step = next_step(verdict, found, config, now_s) if challenger.automatic else Step()
    verdict.waiting_for = step.waiting_for
    return verdict, step


def _finding(trial: LiveTrial, outcome: Measure) -> Finding:
    """What has been recorded, by the method and the definition that are configured now."""
    config, record, name = trial.live.config, trial.record, outcome.name
    assert config.challenger is not None
    if (
        record
        and name in record.findings
        and record.guardrails.get(name) == trial.guardrails.get(name)
    ):
        return record.findings[name][config.challenger.method_for(outcome.terms.range)]
    return Finding(
        rows=0,
        per=Observation.of(slots=False, sticky=bool(config.sticky_s)).per,
        observations=0,
        lift=Lift(value=None, low=-outcome.width, high=outcome.width),
        verdict="undecided",
        reason=_NO_ROWS,
        first_version=trial.since_version,
    )
