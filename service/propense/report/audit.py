"""The checks on the log itself."""

from collections.abc import Sequence

from propense.evaluation.results import ArmFrequency, Evaluation
from propense.report.formats import counted, number, shorten
from propense.report.html import Content, Html, element, join, note, section, table

_FREQUENCIES = {
    "agree": "They agree, within what chance allows.",
    "disagree": "They disagree by more than chance allows. The propensities may be wrong, or rows "
    "may be missing, and either would bias the estimates.",
    "unchecked": "This log does not allow the check, so its propensities are taken on trust.",
}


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
