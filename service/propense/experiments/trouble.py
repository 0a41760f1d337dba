"""Signs that something is wrong with an experiment."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Literal

from pydantic import BaseModel

from propense.domain.errors import UnknownDecisionError, WindowClosedError
from propense.domain.events import EventCounts
from propense.domain.experiment import ExperimentConfig
from propense.domain.verdict import TrialVerdict
from propense.store.experiments.history import Activity
from propense.store.experiments.refusals import Refused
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
_MOST_BLOCKS_CHECKED, _MOST_COMPARED = 3, 100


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
        "all_arms_blocked",
        "unknown_arm_blocked",
    ]
    message: str


def troubles(activity: Activity, config: ExperimentConfig) -> Iterator[Trouble]:
    yield from _with_losses(activity, config)
    yield from _with_holdout(activity, config)
    yield from _with_rewards(activity, config)
    if config.arms and set(config.blocked).issuperset(config.arm_ids):
        yield Trouble(
            code="all_arms_blocked",
            message="Every arm is blocked, so each request that brings no others is refused, and "
            "your app shows its fallback.",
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
    for refused in activity.refusals:
        is_about_lateness = refused.code == WindowClosedError.code or _had_no_open_key(refused)
        if refused.requests >= _LEAST_REFUSED and not is_about_lateness:
            yield Trouble(
                code="requests_refused",
                message=f"{refused.requests:,} requests were refused as {refused.code} in the last "
                "few minutes. An app with a fallback may not notice. The latest: "
                + refused.message,
            )


def _had_no_open_key(refused: Refused) -> bool:
    return refused.code == UnknownDecisionError.code and refused.message.startswith("key:")


def _with_rewards(activity: Activity, config: ExperimentConfig) -> Iterator[Trouble]:
    by_key = sum(one.requests for one in activity.refusals if _had_no_open_key(one))
    has_waited = activity.unrewarded_s > min(config.reward_window_s, _PATIENCE_S)
    if has_waited and _rewards_are_due(activity) and by_key < _LEAST_REFUSED:
        yield Trouble(
            code="rewards_stopped",
            message=f"The last {activity.unrewarded_decisions:,} decisions have had no reward. "
            "Check that your app sends its rewards.",
        )
    late = min(activity.recent_late, activity.window.late)
    sent = late + min(activity.recent_rewards, activity.window.rewards)
    if late >= max(_LEAST_LATE, _LATE_SHARE * sent):
        yield Trouble(
            code="rewards_late",
            message=f"{late:,} of the last {sent:,} rewards came after their window had closed, "
            "and were not counted. Raise reward_window_s.",
        )
    if by_key >= _LEAST_REFUSED:
        cause = (
            "They may be of decisions from before the window was changed. If this goes on,"
            if activity.window.is_new
            else "A key is forgotten when its window closes, so raise reward_window_s, or"
        )
        yield Trouble(
            code="rewards_late",
            message=f"In the last few minutes, {by_key:,} rewards had a key with no open decision, "
            f"and were not counted. {cause} check that /choose and /reward get the same key.",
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


def _with_losses(activity: Activity, config: ExperimentConfig) -> Iterator[Trouble]:
    sums: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for loss in activity.losses:
        if loss.kind == "late" and loss.version < activity.window.since_version:
            continue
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
                + ("its window_s." if config.metrics[metric].window_s else "reward_window_s."),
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
    if not (sent := activity.rewards + activity.late):
        return activity.unrewarded_decisions >= _DECISIONS_BEFORE_FIRST_REWARD
    rate = sent / max(activity.decisions - activity.unrewarded_decisions, 1)
    return rate * activity.unrewarded_decisions >= _REWARDS_MISSED


def trouble_with_blocks(config: ExperimentConfig, played: Container[str]) -> Iterator[Trouble]:
    """A blocked id that is no arm, but is much like one, has most likely been misspelt."""
    known = set(config.arm_ids)
    unknown = (arm for arm in config.blocked if arm not in known and arm not in played)
    served = {arm.casefold(): arm for arm in islice(known - set(config.blocked), _MOST_COMPARED)}
    for arm in islice(unknown, _MOST_BLOCKS_CHECKED):
        for alike in get_close_matches(arm.casefold(), served, n=1, cutoff=0.7):
            yield Trouble(
                code="unknown_arm_blocked",
                message=f"{arm!r} is blocked, but is no arm. If {served[alike]!r} was meant, that "
                "is still shown.",
            )


def trouble_with_units(units: int, config: ExperimentConfig) -> Iterator[Trouble]:
    if units >= config.max_sticky_units:
        yield Trouble(
            code="sticky_units_full",
            message=f"{units:,} units have arms to keep, so the oldest lose theirs early. Raise "
            "max_sticky_units, or lower sticky_s.",
        )
