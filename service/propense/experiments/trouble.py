"""Signs that something is wrong with an experiment."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from propense.domain.errors import UnknownDecisionError, WindowClosedError
from propense.domain.events import EventCounts
from propense.domain.experiment import ExperimentConfig
from propense.domain.losses import LostValues
from propense.domain.verdict import TrialVerdict
from propense.store.experiments.history import Activity
from propense.store.redis.memory import NEARLY_FULL
from propense.store.verdicts.totals import ClosedTotals

_PATIENCE_S, _STALE_S = 300, 20
# At a steady rate, chance leaves out this many rewards once in 500 million times.
_REWARDS_MISSED = 20
_DECISIONS_BEFORE_FIRST_REWARD = 1000
_LEAST_LATE, _LATE_SHARE = 5, 0.05
_LEAST_REFUSED = _LEAST_LOST = 5
_FEW, _MOST_BETWEEN_UNITS = 20, 10_000  # decisions without a unit: from the start, and later
_FALSE_ALARM = 1e-4


class Trouble(BaseModel):
    code: Literal[
        "rewards_stopped",
        "rewards_late",
        "archive_behind",
        "model_stale",
        "sticky_units_full",
        "requests_refused",
        "redis_nearly_full",
        "replicas_missing",
        "metric_late",
        "values_clipped",
        "holdout_without_units",
        "activation_depends_on_arm",
        "slots_interact",
        "events_out_of_range",
    ]
    message: str


def troubles(activity: Activity, config: ExperimentConfig) -> Iterator[Trouble]:
    yield from _with_losses(activity.losses, config)
    yield from _with_holdout(activity, config)
    if activity.unrewarded_s > min(config.reward_window_s, _PATIENCE_S) and _rewards_are_due(
        activity
    ):
        yield Trouble(
            code="rewards_stopped",
            message=f"The last {activity.unrewarded_decisions:,} decisions have had no reward. "
            "Check that your app still sends its rewards.",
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
    if activity.stale_s > _STALE_S and config.is_contextual:
        yield Trouble(
            code="model_stale",
            message=f"The model has learned nothing from the last {activity.stale_s:,.0f} seconds. "
            "Check the learner's messages, or give it more cores or replicas.",
        )
    yield from _with_redis(activity)
    for code, requests, message in activity.refusals:
        if requests < _LEAST_REFUSED or code == WindowClosedError.code:  # Those are counted above.
            continue
        if code == UnknownDecisionError.code and message.startswith("key:"):
            yield Trouble(
                code="rewards_late",
                message=f"In the last few minutes, {requests:,} rewards had a key with no open "
                "decision, and were not counted. A key is forgotten when its window closes, so "
                "raise reward_window_s, or check that /choose and /reward get the same key.",
            )
        else:
            yield Trouble(
                code="requests_refused",
                message=f"{requests:,} requests were refused as {code} in the last few minutes. "
                f"An app with a fallback may not notice. The latest: {message}",
            )


def _with_redis(activity: Activity) -> Iterator[Trouble]:
    if activity.was_refused_room or activity.redis.share >= NEARLY_FULL:
        refusing = (
            "has refused this experiment's new decisions in the last minute"
            if activity.was_refused_room
            else "refuses new decisions as it fills, those of the largest experiment first"
        )
        yield Trouble(
            code="redis_nearly_full",
            message=f"Redis is {activity.redis.share:.0%} full, and {refusing}. Give it more "
            "memory, shorten reward windows, or check that an archiver runs.",
        )
    if activity.redis.is_short_of_replicas:
        yield Trouble(
            code="replicas_missing",
            message="In the last minute, writes were acknowledged without all of Redis's replicas, "
            "so a failover may lose some. Check whether a replica is down or catching up.",
        )


def _with_losses(losses: Sequence[LostValues], config: ExperimentConfig) -> Iterator[Trouble]:
    sums: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for loss in losses:
        sums[loss.kind, loss.metric][0] += loss.values
        sums[loss.kind, loss.metric][1] += abs(loss.total)
    for (kind, metric), (count, total) in sums.items():
        if count < _LEAST_LOST or (metric and metric not in config.metrics):
            continue
        what = f"{count:,.0f} {f'values of the metric {metric!r}' if metric else 'rewards'}"
        if kind == "late" and metric:
            yield Trouble(
                code="metric_late",
                message=f"{what} came after their window had closed, and were not counted. Raise "
                "reward_window_s.",
            )
        elif kind == "clipped":
            low, high = config.metrics[metric].range if metric else config.reward_range
            yield Trouble(
                code="values_clipped",
                message=f"{what} were clipped to [{low:g}, {high:g}], which took {total:,.10g} off "
                f"them. If they are real, widen {'its range' if metric else 'reward_range'}.",
            )


def _with_holdout(activity: Activity, config: ExperimentConfig) -> Iterator[Trouble]:
    without = activity.decisions - activity.decisions_at_unit
    if config.holdout and without >= (_MOST_BETWEEN_UNITS if activity.decisions_at_unit else _FEW):
        yield Trouble(
            code="holdout_without_units",
            message=f"The last {without:,} decisions have had no unit, so nobody is held out and "
            "the holdout can get no verdict. Send `unit` with each request.",
        )


def trouble_with_activations(totals: ClosedTotals) -> Iterator[Trouble]:
    """Bernstein's bound for martingales, on how often each arm was among the shown draws."""
    log_term = math.log(2 * (len(totals.activated) + 1) / _FALSE_ALARM)
    for arm, (shown, expected, variance) in totals.activated.items():
        tolerance = math.sqrt(2 * max(variance, 0.0) * log_term) + 2 * log_term / 3
        if expected - shown > tolerance:
            yield Trouble(
                code="activation_depends_on_arm",
                message=f"{arm!r} was activated {shown:,.0f} times where its chances lead to "
                f"{expected:,.0f}, so it is judged on other visitors than the rest. Activate at a "
                "moment that does not depend on the arm, such as when its place comes into view.",
            )
            return


def trouble_with_events(events: Mapping[str, EventCounts]) -> Iterator[Trouble]:
    for name, counts in events.items():
        if counts.out_of_range >= max(_LEAST_LOST, _LATE_SHARE * counts.matched):
            yield Trouble(
                code="events_out_of_range",
                message=f"{counts.out_of_range:,} events named {name!r} had a value outside the "
                "range, and were not counted. Widen it, or set clip_rewards.",
            )


def trouble_with_slots(verdict: TrialVerdict | None) -> Iterator[Trouble]:
    if verdict and verdict.slots_interact:
        yield Trouble(
            code="slots_interact",
            message="A trial has shown that the slots affect each other: one slot's arm changes "
            "what another earns. Its verdict allows for that, but a policy learns each slot by "
            "itself and cannot see it. Compare policies by trials, or make each page an arm.",
        )


def _rewards_are_due(activity: Activity) -> bool:
    if not activity.rewards:
        return activity.unrewarded_decisions >= _DECISIONS_BEFORE_FIRST_REWARD
    rate = activity.rewards / max(activity.decisions - activity.unrewarded_decisions, 1)
    return rate * activity.unrewarded_decisions >= _REWARDS_MISSED


def trouble_with_units(units: int, config: ExperimentConfig) -> Iterator[Trouble]:
    if units >= config.max_sticky_units:
        yield Trouble(
            code="sticky_units_full",
            message=f"{units:,} units have arms to keep, so the oldest lose theirs early. Raise "
            "max_sticky_units, or lower sticky_s.",
        )
