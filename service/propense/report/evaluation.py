"""The page that `evaluate-logs --html` writes."""

from propense.evaluation.results import Evaluation
from propense.report.audit import audit_section
from propense.report.estimates import breakdown_section, estimates_section
from propense.report.history import history_section
from propense.report.html import page
from propense.report.lifts import lifts_section
from propense.report.verdicts import verdicts_section
from propense.report.weights import weights_section


def evaluation_page(evaluation: Evaluation) -> str:
    """An evaluation as one self-contained page, the same each time. Write it as UTF-8."""
    experiment = f": {evaluation.experiment}" if evaluation.experiment else ""
    return page(
        f"Off-policy evaluation{experiment}",
        verdicts_section(evaluation),
        lifts_section(evaluation.policies),
        history_section(evaluation.policies),
        estimates_section(evaluation),
        breakdown_section(evaluation),
        weights_section(evaluation),
        audit_section(evaluation),
    )
