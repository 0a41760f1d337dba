"""The step that an automatic trial takes next, or what it is waiting for."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from propense.domain.experiment import ExperimentConfig
from propense.domain.findings import Finding
from propense.domain.verdict import TrialVerdict
from propense.domain.wording import why_unproven

_MOST_STICKY_WAIT_S = 7 * 86_400
# How long the first decisions must have been closed, for rewards that come late to have shown.
_LEAST_LATENESS_S, _MOST_LATENESS_S = 5, 3_600
# The observations that a challenger that learns gets before it can be ended for earning less.
_WARM_UP_PER_ARM, _LEAST_WARM_UP, _MOST_WARM_UP = 300, 2_000, 20_000
_USUAL_ARMS = 10  # where the requests bring their own


class Step(NamedTuple):
    """Either an action, or a sentence on why there is none yet."""

    action: Literal["promote", "end"] | None = None
    waiting_for: str | None = None


def next_step(
    verdict: TrialVerdict, reward: Finding, config: ExperimentConfig, now_s: float
) -> Step:
    if any(one.does_harm for one in verdict.guardrails.values()):
        return Step("end")
    if verdict.verdict == "worse":
        why = _why_still_learning(reward, config) or _why_too_soon(reward, config, now_s)
        return Step(None if why else "end", why)
    if unproven := why_unproven(verdict):
        return Step(waiting_for=f"It is waiting for proof, as {unproven}")
    why = _why_too_short(reward, config, now_s) or _why_too_soon(reward, config, now_s)
    return Step(None if why else "promote", why)


def _why_still_learning(reward: Finding, config: ExperimentConfig) -> str | None:
    if not config.challenger_learns:
        return None
    per_arm = _WARM_UP_PER_ARM * (len(config.arms) or _USUAL_ARMS)
    if reward.observations < (warm_up := min(max(per_arm, _LEAST_WARM_UP), _MOST_WARM_UP)):
        return (
            f"It is worse so far, but it is still learning, and gets {warm_up:,} {reward.per}s "
            "before it can be ended for that."
        )
    if not reward.has_stalled:
        return (
            "It is worse so far, but it is still learning, and is ended only once it is worse "
            "lately too and has stopped catching up."
        )
    return None


def _why_too_short(reward: Finding, config: ExperimentConfig, now_s: float) -> str | None:
    assert config.challenger is not None
    duration_s = config.challenger.min_duration_s
    if duration_s is None:
        duration_s = min(config.sticky_s or 0, _MOST_STICKY_WAIT_S)
    if now_s >= (due_s := reward.span_s[0] + duration_s):
        return None
    return (
        f"It is better and safe, and is waiting until {_time(due_s)}, when the trial will have "
        f"run for its min_duration_s of {duration_s:,.10g} seconds."
    )


def _why_too_soon(reward: Finding, config: ExperimentConfig, now_s: float) -> str | None:
    window_s = config.longest_window_s
    due_s = reward.span_s[0] + window_s + min(max(window_s, _LEAST_LATENESS_S), _MOST_LATENESS_S)
    if now_s >= due_s:
        return None
    return f"It is waiting until {_time(due_s)}, to see whether rewards come after their window."


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
