"""The tables behind the verdicts: each estimator's answer, the breakdown, and the log's audit."""

from collections import defaultdict
from collections.abc import Sequence

from propense.domain.wording import of_verdict
from propense.evaluation.results import ArmFrequency, Evaluation, FaultyPeriod, PolicyResult
from propense.report.formats import counted, number, shorten
from propense.report.html import Content, Html, element, join, note, section, table
from propense.report.labels import badge, candidate_name, with_interval

_ESTIMATORS = {
    "ips": ("IPS", "weights each reward by how much likelier the candidate was to play that arm."),
    "snips": ("SNIPS", "divides IPS by the mean weight: steadier, at the cost of a small bias."),
    "clipped_ips": ("Clipped IPS", "caps the largest weights: steadier, but biased."),
    "dm": ("DM", "(direct method) asks a model of the reward, and is as wrong as that model."),
    "dr": ("DR", "(doubly robust) corrects the model with its weighted errors."),
    "replay": ("Replay", "runs the candidate through the log and learns from the rows it keeps."),
}
_FREQUENCIES = {
    "agree": "They agree, within what chance allows.",
    "disagree": "They disagree by more than chance allows. The propensities may be wrong, or rows "
    "may be missing, and either would bias the estimates.",
    "unchecked": "This log lacks the other arms' probabilities, so it was only checked for an arm "
    "that was played too often.",
}


def estimates_section(evaluation: Evaluation) -> Html:
    results = evaluation.policies
    used = dict.fromkeys(key for result in results for key in (*result.estimates, *result.omitted))
    known = [key for key in _ESTIMATORS if key in used]
    keys = list(dict.fromkeys([*known, *used]))
    rows = (
        [candidate_name(position, result), *(_cell(result, key) for key in keys)]
        for position, result in enumerate(results, 1)
    )
    glossary = (
        element("li", element("strong", _title(key)), " ", _ESTIMATORS[key][1]) for key in known
    )
    return section(
        "estimates",
        "Estimates of value",
        note(
            f"To be compared with {evaluation.rival}'s {number(evaluation.logged_value)}. "
            "Estimators that disagree by more than their intervals allow are a reason for doubt."
        ),
        table(["Candidate", *map(_title, keys)], rows, numeric=range(1, len(keys) + 1)),
        _omissions(results),
        element("ul", glossary, class_="note"),
    )


def breakdown_section(evaluation: Evaluation) -> Html | None:
    if evaluation.by is None:
        return None
    fields = dict.fromkeys(one.field for result in evaluation.policies for one in result.segments)
    return section(
        "breakdown",
        f"Breakdown by {', '.join(fields) or evaluation.by}",
        note(
            "Each segment has fewer rows than the whole log, so expect wider intervals. "
            "The confidence stated at the top is that of the overall lifts."
        ),
        (
            element(
                "details",
                element("summary", candidate_name(position, result)),
                [_segments(field, result) for field in fields]
                if result.segments
                else note("This candidate has no breakdown."),
                open="" if len(evaluation.policies) <= 6 else None,
            )
            for position, result in enumerate(evaluation.policies, 1)
        ),
    )


def _title(key: str) -> str:
    return _ESTIMATORS[key][0] if key in _ESTIMATORS else key


def _cell(result: PolicyResult, key: str) -> Html:
    if key in result.estimates:
        return with_interval(result.estimates[key])
    return element("span", "omitted" if key in result.omitted else "–", class_="note")


def _omissions(results: Sequence[PolicyResult]) -> Html:
    """Why estimators were left out: a line for each reason, as one tends to apply to many."""
    titles: dict[tuple[int, str], list[str]] = defaultdict(list)
    for position, result in enumerate(results, 1):
        for key, reason in result.omitted.items():
            titles[position, reason].append(_title(key))
    positions: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (position, reason), omitted in titles.items():
        positions[", ".join(omitted), reason].append(str(position))
    lines = []
    for (estimators, reason), affected in positions.items():
        whom = f"candidate{'s' if len(affected) > 1 else ''} {', '.join(affected)}"
        lines.append(element("p", element("strong", f"{estimators} omitted for {whom}: "), reason))
    return join(lines)


def _segments(field: str, result: PolicyResult) -> Html:
    rows = (
        [
            element("bdi", shorten(segment.value, 80) or '""', title=segment.value, class_="name"),
            badge(of_verdict(segment.verdict)),
            with_interval(segment.lift, signed=True),
            number(segment.logged_value),
            f"{segment.rows:,}",
        ]
        for segment in result.segments
        if segment.field == field
    )
    headings = [shorten(field, 40), "Verdict", "Lift", "Logged value", "Rows"]
    return table(headings, rows, numeric=(2, 3, 4))


def audit_section(evaluation: Evaluation) -> Html:
    audit = evaluation.audit
    warnings = [element("p", warning, class_="notice") for warning in evaluation.warnings]
    return section(
        "audit",
        "Audit of the log",
        element("h3", f"Warnings: {len(warnings) or 'none'}"),
        warnings,
        _duplicates(audit.duplicate_ids),
        _check(
            f"Smallest propensity: {number(audit.min_propensity)}",
            "A propensity is the probability with which the logged arm was chosen. A row can weigh "
            "up to 1 divided by its propensity, so small ones widen the intervals.",
        ),
        _check(
            f"Played against expected frequencies: {audit.frequencies}",
            "If the logged probabilities are true, each arm is played about as often as they add "
            f"up to. {_FREQUENCIES[audit.frequencies]}",
        ),
        _arms(audit.arms),
        _faulty_period(audit.faulty_period),
    )


def _check(finding: str, explanation: str) -> Html:
    return join(element("h3", finding), note(explanation))


def _duplicates(count: int | None) -> Html:
    if count is None:
        return _check("Duplicate ids: unchecked", "The log has no ids to reveal a repeated row.")
    return _check(
        f"Duplicate ids: {counted(count, 'row') if count else 'none'}",
        "A row that repeats an earlier id may be one decision counted twice, which makes the "
        "evidence look stronger than it is.",
    )


def _faulty_period(period: FaultyPeriod | None) -> Html | None:
    if period is None:
        return None
    explanation = f"An arm was played too often in {period.span()}."
    return _check("Propensities through time: disagree", explanation)


def _arms(arms: Sequence[ArmFrequency]) -> Html | None:
    if not arms:
        return None
    headings = ["Arm", "Check", "Played", "Expected", "Played / expected"]
    return join(
        table(headings, map(_arm_row, arms), numeric=(2, 3, 4)),
        note("Up to 20 arms are listed, those that disagree first."),
    )


def _arm_row(arm: ArmFrequency) -> list[Content]:
    return [
        element("bdi", shorten(arm.arm, 80), title=arm.arm, class_="name"),
        "agrees" if arm.agrees else element("span", "disagrees", class_="badge bad"),
        f"{arm.played:,}",
        number(arm.expected),
        number(arm.played / arm.expected if arm.expected else None, within=0.01),
    ]
