"""Signs that an experiment needs its owner."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from propense.store.history import Activity

_PATIENCE_S = 300
# At a steady rate, chance leaves out this many rewards once in 500 million times.
_REWARDS_MISSED = 20
_DECISIONS_BEFORE_FIRST_REWARD = 1000
_LEAST_LATE, _LATE_SHARE = 5, 0.05


class Trouble(BaseModel):
    code: Literal["rewards_stopped", "rewards_late", "archive_behind"]
    message: str


def troubles(activity: Activity, window_s: float) -> Iterator[Trouble]:
    if activity.unrewarded_s > min(window_s, _PATIENCE_S) and _rewards_are_due(activity):
        yield Trouble(
            code="rewards_stopped",
            message=f"The last {activity.unrewarded_decisions:,} decisions have had no reward. "
            "Check that your app still calls /reward.",
        )
    sent = activity.recent_late + activity.recent_rewards
    if activity.recent_late >= max(_LEAST_LATE, _LATE_SHARE * sent):
        yield Trouble(
            code="rewards_late",
            message=f"{activity.recent_late:,} of the last {sent:,} rewards came after their "
            "window had closed, and were not counted. Raise reward_window_s.",
        )
    if activity.archive_lag_s > _PATIENCE_S:
        yield Trouble(
            code="archive_behind",
            message=f"Closed decisions have waited {activity.archive_lag_s / 60:,.0f} minutes in "
            "Redis for the log. Check that an archiver runs and that its disk has room.",
        )


def _rewards_are_due(activity: Activity) -> bool:
    if not activity.rewards:
        return activity.unrewarded_decisions >= _DECISIONS_BEFORE_FIRST_REWARD
    rate = activity.rewards / max(activity.decisions - activity.unrewarded_decisions, 1)
    return rate * activity.unrewarded_decisions >= _REWARDS_MISSED
