"""Verdicts in words. The commands, the reports and the console all show these."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field

if TYPE_CHECKING:
    from propense.domain.verdict import (
        GuardrailVerdict,
        HoldoutVerdict,
        MetricVerdict,
        TrialVerdict,
        Verdict,
    )

Tone = Literal["good", "bad", "unsure", "unknown"]

_TONES: dict["Verdict", Tone] = {
    "better": "good",
    "worse": "bad",
    "undecided": "unsure",
    "not_estimable": "unknown",
}


class Words(BaseModel):
    """A verdict for people to read. Programs should not go by it, as its text may change."""

    label: str
    tone: Tone
    sentences: list[str] = []
    answer: str = Field(default="", description="To whether the challenger should be promoted.")


def of_verdict(verdict: "Verdict", *sentences: str) -> Words:
    return Words(label=verdict.replace("_", " "), tone=_TONES[verdict], sentences=list(sentences))


def of_guardrail(one: "GuardrailVerdict") -> Words:
    within = "" if one.margin is None else f", within {one.margin:.3g}"
    return of_verdict(one.verdict, ("Safe" if one.safe else "Not proved safe") + within)


def against_champion(one: "MetricVerdict", metric: str, more: float | None) -> str:
    """A trial's reason in terms of the gain, where the evaluator speaks of the smaller lift."""
    gain = one.gain
    if one.verdict == "not_estimable" or gain is None or gain.value is None:
        return one.reason
    if one.verdict != "undecided":
        least, is_more = f"{max(gain.low, -gain.high):.3g}", gain.low > 0
        if metric:
            side = "higher" if is_more else "lower"
            return f"Its {metric} is at least {least} {side} per {one.per} than the champion's."
        side = "more" if is_more else "less"
        return f"It earns at least {least} {side} per {one.per} than the champion."
    span = f"Its gain over the champion could be anywhere from {gain.low:+.3g} to {gain.high:+.3g}."
    if metric:
        return span
    if not more:
        return f"{span} The estimate is too near zero to say how much traffic would settle it."
    rounded = float(f"{more:.2g}")
    return f"{span} If the estimate holds, about {rounded:,.0f} more {one.per}s would settle it."


def overall(verdict: "Verdict", guardrails: Mapping[str, "GuardrailVerdict"]) -> Words:
    """A candidate's verdict with its guardrails allowed for, and why any stands in its way."""
    words = of_verdict(verdict)
    objections = filter(None, (why_unsafe(name, one) for name, one in guardrails.items()))
    words.sentences = [f"It may not be promoted, as {why}" for why in objections]
    words.answer = {"better": "Yes", "worse": "No"}.get(verdict, "Not known yet")
    if any(one.does_harm for one in guardrails.values()):
        words.label += ", but does harm" if verdict == "better" else ", and does harm"
        words.tone, words.answer = "bad", "No, it does harm"
    elif verdict == "better" and words.sentences:
        words.label += ", but not proved safe"
        words.tone, words.answer = "unsure", "Not known yet"
    return words


def why_unsafe(name: str, one: "GuardrailVerdict") -> str | None:
    if one.safe:
        return None
    if one.does_harm or one.verdict == "not_estimable" or not (one.rows and one.gain):
        state = "worse" if one.does_harm else "not proved safe"
        return f"its guardrail {name!r} is {state}. {one.reason}"
    span = f"from {one.gain.low:+.3g} to {one.gain.high:+.3g}"
    harm = "any harm" if one.margin is None else f"a harm of {one.margin:.3g}"
    return (
        f"its guardrail {name!r} is not proved safe. Against the champion it could be anywhere "
        f"{span}, and {harm} must be ruled out."
    )


def why_unproven(trial: "TrialVerdict") -> str | None:
    """Why the challenger may not be promoted on this evidence, if it may not."""
    by_harm = sorted(trial.guardrails.items(), key=lambda pair: not pair[1].does_harm)
    if trial.verdict != "better" and not (by_harm and by_harm[0][1].does_harm):
        return f"it is {of_verdict(trial.verdict).label}. {trial.reason}"
    return next(filter(None, (why_unsafe(name, one) for name, one in by_harm)), None)


def on_trial(trial: "TrialVerdict") -> Iterator[str]:
    """The reasons for a trial's verdicts, and the values that it lost."""
    waiting = trial.waiting_for or ""  # It is shown apart, and often quotes one of the reasons.
    if trial.reason not in waiting:
        yield trial.reason
    for name, one in trial.guardrails.items():
        if one.verdict in ("worse", "not_estimable") and one.reason not in waiting:
            yield f"{name}: {one.reason}"
    for side, counts in trial.lost:
        if lost := [f"{count:,} {kind}" for kind, count in counts if count]:
            yield f"The {side} lost values: {', '.join(lost)}."


def on_holdout(holdout: "HoldoutVerdict") -> Iterator[str]:
    if holdout.reason:
        yield holdout.reason
    if holdout.total_gain is not None and holdout.verdict != "not_estimable":
        yield (
            f"The gain is about {holdout.total_gain:+,.6g} in all, among {holdout.units:,} units. "
            f"Each of the rest has made {holdout.rest_visits:.3g} visits, and each that is held "
            f"out {holdout.holdout_visits:.3g}."
        )
