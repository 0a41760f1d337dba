"""`evaluate-logs`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from propense.cli.terminal import new_app, plain_errors, printable, progress
from propense.errors import LogError

app = new_app()


@app.command(no_args_is_help=True)
def evaluate_logs(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Files, folders or globs.")],
    policy: Annotated[
        list[str],
        Option(
            metavar="SPEC",
            help="logged, uniform, always:ARM, weights:a=0.7,b=0.3 or column:NAME. Repeatable.",
        ),
    ],
    column: Annotated[
        list[str] | None,
        Option(metavar="FIELD=NAME", help="The log's name for a field, such as arm=item_id."),
    ] = None,
    experiment: Annotated[str | None, Option(metavar="NAME")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Inclusive; UTC by default.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Exclusive.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Estimate what other policies would have earned on a log."""
    from propense.cli.tables import print_evaluation
    from propense.evaluation.evaluate import evaluate
    from propense.log.reading import Query, parse_time

    with plain_errors(), progress("Reading the log") as show:
        query = Query(
            columns=_column_names(column or []),
            experiment=experiment,
            since=parse_time(since) if since else None,
            until=parse_time(until) if until else None,
        )
        evaluation = evaluate(paths, policy, query, show)
    if as_json:
        print(json.dumps(asdict(evaluation), indent=2, allow_nan=False))
    else:
        print_evaluation(evaluation)
    for warning in evaluation.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def _column_names(options: list[str]) -> dict[str, str]:
    names = {}
    for option in options:
        field, _, name = option.partition("=")
        if not name or field in names:
            raise LogError(f"--column {option}: expected FIELD=NAME, with each field once")
        names[field] = name
    return names
