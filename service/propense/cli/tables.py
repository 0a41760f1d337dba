"""An evaluation's results as tables for a terminal."""

from rich.table import Table

from propense.cli.terminal import console, new_table, printable
from propense.evaluation.results import Estimate, Evaluation


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.4g}"


def with_interval(estimate: Estimate, sign: str = "") -> str:
    point = "n/a" if estimate.value is None else f"{estimate.value:{sign}.4g}"
    mark = " approximate" if estimate.interval == "approximate" else ""
    return f"{point} [{estimate.low:{sign}.3g}, {estimate.high:{sign}.3g}]{mark}"


def print_evaluation(evaluation: Evaluation) -> None:
    out, evaluation = console(), evaluation.as_told()
    of_experiment = f" of {printable(evaluation.experiment)}" if evaluation.experiment else ""
    had = printable(f"had a mean {evaluation.metric} of") if evaluation.metric else "earned"
    out.print(
        f"{evaluation.decisions or evaluation.rows:,} decisions{of_experiment}; "
        f"{evaluation.rival} {had} {number(evaluation.logged_value)} per {evaluation.per}."
    )
    for note in evaluation.notes:
        out.print(printable(note))
    if trial := evaluation.trial:
        out.print(printable(trial.sentence()))
    verdicts = new_table(
        "policy", "verdict", "value", f"lift, {evaluation.confidence * 100:g}% interval"
    )
    for result in evaluation.policies:
        name, lift = printable(result.policy), with_interval(result.lift, "+")
        verdicts.add_row(name, result.verdict, number(result.value.value), lift)
        for metric, one in result.guardrails.items():
            verdict = f"{one.verdict}. {one.words.sentences[0]}"
            lift = with_interval(Estimate(**dict(one.lift), interval=result.lift.interval), "+")
            verdicts.add_row(printable(f"  guardrail {metric}"), verdict, "", lift)
        for segment in result.segments:
            label = printable(f"  {segment.field}={segment.value} ({segment.rows:,} rows)")
            verdicts.add_row(label, segment.verdict, "", with_interval(segment.lift, "+"))
    out.print(verdicts)
    for result in evaluation.policies:
        left_out = "".join(
            f" No {' or '.join(result.omitted)}: {why}." for why in set(result.omitted.values())
        )
        out.print(printable(f"{result.policy}: {result.reason}{left_out}"))
        for objection in result.words.sentences:
            out.print(printable(f"{result.policy}: {objection}"))
    out.print(_details(evaluation))


def _details(evaluation: Evaluation) -> Table:
    names = list({name: 0 for result in evaluation.policies for name in result.estimates})
    headings = (name.upper().replace("_", " ") for name in names)
    table = new_table("policy", *headings, "ESS", "mean w", "max w")
    for result in evaluation.policies:
        diagnostics = result.diagnostics
        table.add_row(
            printable(result.policy),
            *(number(result.estimates[n].value) if n in result.estimates else "" for n in names),
            f"{diagnostics.ess:,.0f}",
            *(f"{weight:.3g}" for weight in (diagnostics.mean_weight, diagnostics.max_weight)),
        )
    return table
