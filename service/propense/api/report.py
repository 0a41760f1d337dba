"""What the API says about an experiment."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from propense.api.intervals import mean_intervals
from propense.api.model_view import Effect, ModelReport, ModelView
from propense.api.trouble import Trouble, troubles
from propense.domain import limits
from propense.domain.experiment import ExperimentConfig
from propense.serving.snapshots import Snapshots
from propense.store.experiments import State, Totals, list_experiments, read_state
from propense.store.history import read_pulses
from propense.store.link import Link
from propense_policies import ArmStats


class ArmReport(BaseModel):
    id: str
    pulls: int
    reward_sum: float
    mean: float = Field(description="0 while the arm is unplayed.")
    low: float = Field(description="With `high`, a 95% interval that holds at every look.")
    high: float
    probability: float = Field(description="Its chance in a request with no arms and no context.")
    configured: bool = Field(description="False if it was removed, or came with a request.")
    effects: list[Effect] = Field(description="A contextual model's strongest, for this arm.")


class ExperimentSummary(BaseModel):
    name: str
    version: int
    config: ExperimentConfig
    decisions: int
    rewards: int
    trouble: list[Trouble]


class ExperimentReport(ExperimentSummary):
    arms: list[ArmReport]
    model: ModelReport | None = Field(description="Only for a contextual policy.")


class Reports:
    def __init__(self, link: Link, snapshots: Snapshots) -> None:
        self._link = link
        self._snapshots = snapshots

    async def summaries(self) -> list[ExperimentSummary]:
        listed = await list_experiments(self._link)
        pulses = await read_pulses(self._link, [one.name for one in listed])
        return [
            ExperimentSummary(
                **one._asdict(),
                rewards=pulse.rewards,
                trouble=list(troubles(pulse, one.config.reward_window_s)),
            )
            for one, pulse in zip(listed, pulses, strict=True)
        ]

    async def of(self, name: str) -> ExperimentReport:
        state = await read_state(self._link, name)
        [pulse] = await read_pulses(self._link, [name])
        # A fresh state lists its arms from the least to the most recently played.
        others = sorted(set(list(state.arms)[-limits.ARMS :]).difference(state.config.arm_ids))
        view = await ModelView.read(self._link, state) if state.config.is_contextual else None
        lineup = await self._snapshots.lineup(state)
        odds = await lineup.odds_without_context(state, view.predictor if view else None, others)
        return ExperimentReport(
            name=name,
            version=state.version,
            config=state.config,
            decisions=state.decisions,
            rewards=pulse.rewards,
            trouble=list(troubles(pulse, state.config.reward_window_s)),
            arms=_arm_reports(state, [*state.config.arm_ids, *others], odds, view),
            model=view.report() if view else None,
        )


def _arm_reports(
    state: State, arms: Sequence[str], odds: dict[str, float], view: ModelView | None
) -> list[ArmReport]:
    totals = [state.arms.get(arm, Totals()) for arm in arms]
    pulls, sums = np.array([one[:2] for one in totals]).reshape(-1, 2).T
    low, high = state.config.reward_range
    wins = ArmStats.from_sums(pulls, sums, sums, (low, high)).wins
    lows, highs = low + (high - low) * np.array(mean_intervals(pulls, wins))
    return [
        ArmReport(
            id=arm,
            pulls=round(pulls[place]),
            reward_sum=sums[place],
            mean=sums[place] / (pulls[place] or 1),
            low=lows[place],
            high=highs[place],
            probability=odds.get(arm, 0.0),
            configured=place < len(state.config.arm_ids),
            effects=view.context_effects(arm) if view else [],
        )
        for place, arm in enumerate(arms)
    ]
