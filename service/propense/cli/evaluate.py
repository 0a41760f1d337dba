"""`evaluate-logs`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from propense.cli import options
from propense.cli.terminal import new_app, plain_errors, print_json, progress, warn

if TYPE_CHECKING:
    from propense.evaluation.results import PolicyResult

app = new_app()


GATE_FAILED = 3


class Requirement(StrEnum):
    BETTER = "better"
    NOT_WORSE = "not-worse"


def _passes(result: "PolicyResult", require: Requirement) -> bool:
    if require == Requirement.BETTER:
        return result.verdict == "better" and result.is_safe
    does_harm = any(one.does_harm for one in result.guardrails.values())
    return result.verdict in ("better", "undecided") and not does_harm


@app.command(no_args_is_help=True)
def evaluate_logs(
    paths: options.LogPaths,
    policy: Annotated[
        list[str],
        Option(
            metavar="SPEC",
            help="logged, champion, challenger, holdout, uniform, always:ARM, "
            "weights:a=0.7,b=0.3, column:NAME, file:PATH, python:MODULE:FUNCTION, or a policy "
            "such as epsilon_greedy:epsilon=0.2. Repeatable.",
        ),
    ],
    column: options.Columns = None,
    context: options.ContextColumns = None,
    propensity: options.Propensity = None,
    distinct_arms: options.DistinctArms = False,
    experiment: options.Experiment = None,
    since: options.Since = None,
    until: options.Until = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="FIELD,...", help="Also break down by each. Many numbers are binned."),
    ] = None,
    reward_range: options.RewardRange = None,
    clip: Annotated[float | None, Option(help="Add IPS with weights cut at this size.")] = None,
    confidence: Annotated[float, Option(help="For all the candidates together.")] = 0.95,
    replay: Annotated[
        bool, Option("--replay", help="Let each policy learn from nothing, on its own choices.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="For --replay.")] = 0,
    require: Annotated[
        Requirement | None,
        Option(help=f"Exit with status {GATE_FAILED} unless every candidate's verdict is this."),
    ] = None,
    as_json: options.AsJson = False,
    html: options.Html = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Evaluate this metric, or column, not the reward.")
    ] = None,
    method: Annotated[
        Literal["exact", "asymptotic", "fixed"] | None,
        Option(
            help="asymptotic pays for the variance, not the range; fixed allows one look. By "
            "default exact, but a trial or a holdout gets the method of its live verdict."
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS|local", help="Run on a Dask cluster, or start one here."),
    ] = None,
) -> None:
    """Say whether other policies would beat the one that made a log."""
    from propense.cli.tables import print_evaluation
    from propense.evaluation.evaluate import evaluate

    with plain_errors():
        options.check_output("--html", html)
        with progress("Evaluating") as show:
            evaluation = evaluate(
                paths,
                policy,
                columns=options.column_names(column),
                context=options.comma_separated(context),
                propensity=propensity,
                distinct_arms=distinct_arms,
                experiment=experiment,
                since=since,
                until=until,
                by=options.comma_separated(by),
                reward_range=options.number_pair("--reward-range", reward_range),
                clip=clip,
                confidence=confidence,
                replay=replay,
                seed=seed,
                progress=show,
                metric=metric,
                method=method,
                scheduler=scheduler,
            )
        if as_json:
            print_json(evaluation.to_dict())
        else:
            print_evaluation(evaluation)
        warn(evaluation.warnings)
        if html:
            from propense.report.evaluation import evaluation_page

            options.write_output("--html", html, evaluation_page(evaluation).encode())
    candidates = [result for result in evaluation.policies if result.policy != "logged"]
    if require and not (candidates and all(_passes(one, require) for one in candidates)):
        raise Exit(GATE_FAILED)
