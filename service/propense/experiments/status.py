"""An experiment's status: its configuration, what each arm has earned, and any trouble."""

from functools import reduce

from pydantic import BaseModel, Field

from propense.domain import limits
from propense.domain.callers import Caller
from propense.domain.events import EventCounts
from propense.domain.experiment import ExperimentConfig
from propense.domain.verdict import HoldoutVerdict
from propense.experiments.standing import ArmReport, IntervalMethod, Leader, Standing
from propense.experiments.trouble import (
    Trouble,
    trouble_with_activations,
    trouble_with_blocks,
    trouble_with_events,
    trouble_with_slots,
    trouble_with_units,
    troubles,
)
from propense.experiments.verdicts import live_verdict
from propense.serving.snapshots import Snapshots
from propense.store.crediting.credits import read_counts
from propense.store.experiments.history import Activity, read_activity
from propense.store.experiments.reading import (
    StoredExperiment,
    count_units,
    list_experiments,
    read_experiment,
    read_given,
)
from propense.store.redis.link import Link
from propense.store.verdicts.totals import ClosedTotals, MetricTotals, read_totals
from propense_policies.reward_models.report import ModelReport
from propense_policies.state.base import ContextualState
from propense_policies.state.counts import ArmCounts


class SlotReport(BaseModel):
    id: str
    visibility: float = Field(description="How much it is seen, as a share of the best slot.")


class DelayReport(BaseModel):
    """How long rewards have taken, those that came too late included. Null before the first."""

    rewards: int = Field(description="That have been timed.")
    median_s: float | None
    p90_s: float | None
    p99_s: float | None
    cut_off: float | None = Field(description="The share that the present window has cut off.")


class MetricReport(BaseModel):
    """A metric, over the decisions that have closed."""

    name: str
    decisions: int
    mean: float | None = Field(description="For each decision. Null before the first.")
    by_arm: dict[str, float] = Field(description="For the latest arms, in decisions without slots.")


class ExperimentSummary(BaseModel):
    name: str
    version: int
    config: ExperimentConfig
    decisions: int
    rewards: int
    recent_decisions: int = Field(description="In the last ten minutes.")
    trouble: list[Trouble]


class ExperimentReport(ExperimentSummary):
    arms: list[ArmReport]
    leader: Leader | None = Field(description="Null until two arms have been observed.")
    intervals: IntervalMethod = Field(description="What the arms' observed intervals go by.")
    model: ModelReport | None = Field(description="Only for a contextual policy.")
    delays: DelayReport
    slots: list[SlotReport] = Field(description="Those that decisions have had.")
    sticky_units: int = Field(description="That have an arm to keep.")
    metrics: list[MetricReport]
    events: dict[str, EventCounts] = Field(description="By each name that the experiment has.")
    holdout: HoldoutVerdict | None = Field(description="Null until a decision of one has closed.")
    waiting_for: str | None = Field(description="Why an automatic trial has not finished yet.")


class Reports:
    """Reads the status of experiments, with the probabilities that this worker would serve."""

    def __init__(self, link: Link, snapshots: Snapshots) -> None:
        self._link = link
        self._snapshots = snapshots

    async def summaries(self, caller: Caller) -> list[ExperimentSummary]:
        listed = [one for one in await list_experiments(self._link) if caller.reaches(one.name)]
        activities = await read_activity(self._link, [one.name for one in listed])
        return [
            ExperimentSummary(
                **one._asdict(),
                rewards=activity.rewards,
                recent_decisions=activity.recent_decisions,
                trouble=list(troubles(activity, one.config)),
            )
            for one, activity in zip(listed, activities, strict=True)
        ]

    async def of(self, name: str) -> ExperimentReport:
        stored = await read_experiment(self._link, name)
        [activity] = await read_activity(self._link, [name])
        others = sorted(set(list(stored.arms)[-limits.ARMS :]).difference(stored.config.arm_ids))
        policies, states = await self._snapshots.served(stored)
        contextual = [one for one in states if isinstance(one, ContextualState)]
        models = [model for one in contextual if (model := one.model)]
        explained = [one.explain() for one in contextual]
        probabilities = await policies.probabilities_without_context(states, others)
        units, arms = await count_units(self._link, name), [*stored.config.arm_ids, *others]
        standing = Standing(stored, arms, await read_given(self._link, name, arms))
        live, _, totals = await read_totals(self._link, name)
        trial = await live_verdict(self._link, name) if stored.config.challenger else None
        events = await read_counts(self._link, name, stored.config)
        return ExperimentReport(
            name=name,
            version=stored.version,
            config=stored.config,
            decisions=stored.decisions,
            rewards=activity.rewards,
            recent_decisions=activity.recent_decisions,
            trouble=[
                *troubles(activity, stored.config),
                *trouble_with_units(units, stored.config),
                *trouble_with_blocks(stored.config, stored.arms),
                *trouble_with_events(events),
                *trouble_with_activations(totals),
                *trouble_with_slots(trial or live.evidence),
            ],
            arms=await standing.arm_reports(probabilities, models),
            leader=standing.leader(totals.beaten),
            intervals=standing.method,
            model=reduce(ModelReport.joined, explained) if explained else None,
            delays=_delay_report(stored, activity),
            slots=_slot_reports(stored.counts),
            sticky_units=units,
            metrics=_metric_reports(stored.config, totals),
            events=events,
            holdout=totals.holdout.verdict if totals.holdout else None,
            waiting_for=trial and trial.waiting_for,
        )


def _metric_reports(config: ExperimentConfig, totals: ClosedTotals) -> list[MetricReport]:
    reports = []
    for name, defined in config.metrics.items():
        one = totals.metrics.get(name) or MetricTotals(range=defined.range)
        reports.append(
            MetricReport(
                name=name,
                decisions=one.decisions,
                mean=one.total / one.decisions if one.decisions else None,
                by_arm={arm: total / rows for arm, (rows, total) in one.by_arm.items()},
            )
        )
    return reports


def _slot_reports(counts: ArmCounts) -> list[SlotReport]:
    if not counts.by_slot.rows:
        return []
    slots = zip(counts.by_slot.rows, counts.visibilities().tolist(), strict=True)
    ranked = sorted(slots, key=lambda slot: (-slot[1], slot[0]))
    return [SlotReport(id=slot, visibility=visibility) for slot, visibility in ranked]


def _delay_report(stored: StoredExperiment, activity: Activity) -> DelayReport:
    delays, sent = stored.delays, activity.window.rewards + activity.window.late
    return DelayReport(
        rewards=round(delays.counts.sum()),
        median_s=delays.quantile_s(0.5),
        p90_s=delays.quantile_s(0.9),
        p99_s=delays.quantile_s(0.99),
        cut_off=activity.window.late / sent if sent else None,
    )
