"""The page that `evaluate-logs --html` writes. Its verdicts come first, and need nothing else."""

from collections import Counter
from datetime import datetime
from typing import get_args

from propense.domain.verdict import GuardrailVerdict, Lift, Verdict
from propense.domain.wording import of_verdict
from propense.evaluation.results import Estimate, Evaluation, PolicyResult
from propense.report.estimates import audit_section, breakdown_section, estimates_section
from propense.report.formats import counted, number, shorten
from propense.report.html import Html, element, facts, join, note, page, section
from propense.report.labels import badge, with_interval
from propense.report.lifts import history_section, lifts_section
from propense.report.weights import weights_section

_GUARANTEES = {
    "exact": "An interval is anytime-valid, which means that it holds however often you look as "
    "the log grows",
    "asymptotic": "In a large log, an interval holds however often you look",
    "fixed": "In a large log, an interval holds for one look",
}


def evaluation_page(evaluation: Evaluation) -> str:
    """An evaluation as one self-contained page, the same each time. Write it as UTF-8."""
    evaluation = evaluation.as_told()
    experiment = f": {evaluation.experiment}" if evaluation.experiment else ""
    return page(
        f"Off-policy evaluation{experiment}",
        verdicts_section(evaluation),
        lifts_section(evaluation),
        None if evaluation.method == "fixed" else history_section(evaluation.policies),
        estimates_section(evaluation),
        breakdown_section(evaluation),
        weights_section(evaluation),
        audit_section(evaluation),
    )


def verdicts_section(evaluation: Evaluation) -> Html:
    is_holdout = evaluation.rival == "the holdout"
    return section(
        "verdicts",
        f"{'Does the system' if is_holdout else 'Would a candidate'} beat {evaluation.rival}?",
        element("p", _tally(evaluation), class_="lead"),
        _log_line(evaluation),
        element("p", evaluation.trial.sentence()) if evaluation.trial else None,
        element("p", " ".join(evaluation.notes)) if evaluation.notes else None,
        _warning_notice(evaluation),
        (_card(position, result) for position, result in enumerate(evaluation.policies, 1)),
        note(
            f"Value is the mean {evaluation.metric or 'reward'} per {evaluation.per}. Lift is a "
            f"candidate's value minus {evaluation.rival}'s. {_GUARANTEES[evaluation.method]}"
            ", unless it is marked approximate: those have no such guarantee."
        ),
    )


def _tally(evaluation: Evaluation) -> str:
    counts = Counter(result.verdict for result in evaluation.policies)
    parts = [f"{counts[one]} {of_verdict(one).label}" for one in get_args(Verdict) if counts[one]]
    doubts = " A guardrail is not proved safe." * (not all(r.is_safe for r in evaluation.policies))
    return f"{counted(len(evaluation.policies), 'candidate')}: {', '.join(parts)}.{doubts}"


def _log_line(evaluation: Evaluation) -> Html:
    experiment = None
    if evaluation.experiment is not None:
        experiment = join(" of experiment ", element("bdi", evaluation.experiment, class_="name"))
    span = "".join(
        f" {word} {_time(moment)}"
        for word, moment in (("from", evaluation.first_time), ("to", evaluation.last_time))
        if moment is not None
    )
    low, high = evaluation.reward_range
    outcomes = "values" if evaluation.metric else "rewards"
    scope = " for all candidates together" if len(evaluation.policies) > 1 else ""
    if any(result.lift.interval == "approximate" for result in evaluation.policies):
        scope += ", though only roughly where marked approximate"
    return element(
        "p",
        element("strong", counted(evaluation.rows, "row")),
        experiment,
        f"{span}. {evaluation.rival.capitalize()}'s value is ",
        element("strong", number(evaluation.logged_value)),
        f", with {outcomes} from {number(low)} to {number(high)}. The lift intervals hold with ",
        element("strong", f"{100 * evaluation.confidence:.10g}% confidence"),
        f"{scope}.",
    )


def _time(moment: str) -> str:
    try:
        return datetime.fromisoformat(moment).strftime("%Y-%m-%d %H:%M %Z").strip()
    except ValueError:
        return moment


def _warning_notice(evaluation: Evaluation) -> Html | None:
    if not evaluation.warnings:
        return None
    return element(
        "p",
        element("strong", f"{counted(len(evaluation.warnings), 'warning')}."),
        " Read ",
        element("a", "the audit", href="#audit"),
        " before you act on these verdicts.",
        class_="notice",
    )


def _card(position: int, result: PolicyResult) -> Html:
    needed, kept = result.more_rows_needed, result.rows_kept
    short, whole = shorten(result.policy, 140), None
    if short != result.policy:
        whole = element("details", element("summary", "Whole name"), result.policy, class_="note")
    name = element(
        "h3",
        element("span", f"{position}.", class_="position"),
        "\N{NO-BREAK SPACE}",
        element("bdi", short, class_="name"),
    )
    figures = facts(
        [
            ("Lift", with_interval(result.lift, signed=True)),
            ("Value", with_interval(result.value)),
            ("Gain over the other policy", result.gain and _with_interval(result.gain, result)),
            *(
                (f"Guardrail {metric}", _guardrail(one, result))
                for metric, one in result.guardrails.items()
            ),
            ("More rows needed", None if needed is None else f"about {number(needed)}"),
            ("Rows kept by replay", None if kept is None else f"{kept:,}"),
        ]
    )
    words = result.words
    reasons = [element("p", text) for text in (result.reason, *words.sentences)]
    return element(
        "article",
        element("div", badge(words), name, whole, reasons),
        figures,
        id=f"candidate-{position}",
        class_=f"card {words.tone}",
    )


def _with_interval(lift: Lift, result: PolicyResult) -> Html:
    estimate = Estimate(lift.value, lift.low, lift.high, result.lift.interval)
    return with_interval(estimate, signed=True)


def _guardrail(verdict: GuardrailVerdict, result: PolicyResult) -> Html:
    gain = _with_interval(verdict.gain or verdict.lift, result)
    return join(badge(verdict.words), f" {verdict.words.sentences[0]}: ", gain)
