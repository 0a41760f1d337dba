"""`propense simulate` and `propense study`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from propense.cli.options import AsJson, Html, check_output, numbers, write_output
from propense.cli.terminal import (
    console,
    plain_errors,
    print_json,
    print_table,
    printable,
    progress,
    warn,
)
from propense.domain.errors import SetupError

if TYPE_CHECKING:
    from propense.simulation.results import SimulatedPolicy, Simulation

Seed = Annotated[int, Option(min=0, metavar="N", help="The same seed gives the same results.")]

_DEFAULT_HORIZON = 10_000


def simulate(
    policy: Annotated[
        list[str],
        Option(metavar="SPEC", help="Such as thompson, ucb:c=2 or always:ARM. Repeatable."),
    ],
    means: Annotated[str | None, Option(metavar="P,P,...", help="Each arm's mean reward.")] = None,
    noise: Annotated[
        float | None, Option(metavar="SD", help="Gaussian rewards, in place of 0 or 1.")
    ] = None,
    means_after: Annotated[
        str | None, Option(metavar="P,P,...", help="The means from midway on.")
    ] = None,
    change_over: Annotated[int, Option(metavar="N", help="Plays that this change takes.")] = 0,
    dataset: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Labelled rows, whose classes are the arms.")
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The data set's class.")] = None,
    delay: Annotated[float, Option(metavar="MEAN", help="Plays until a reward comes.")] = 0,
    window: Annotated[
        int | None, Option(metavar="N", help="Plays after which a reward is lost: the horizon.")
    ] = None,
    horizon: Annotated[
        int | None, Option(metavar="N", help="Plays in a run: 10,000, or a data set's rows.")
    ] = None,
    runs: Annotated[
        int | None, Option(metavar="N", help="200; 10 for a contextual policy; 3 on a data set.")
    ] = None,
    seed: Seed = 0,
    floor: Annotated[float, Option(metavar="F", help="Each of K arms gets at least F / K.")] = 0,
    logs: Annotated[
        Path | None, Option(metavar="DIR", help="Write each policy's first run as a log.")
    ] = None,
    as_json: AsJson = False,
    html: Html = None,
    slots: Annotated[
        str | None,
        Option(metavar="P,P,...", help="Fill slots, each seen by this share of visitors."),
    ] = None,
) -> None:
    """Compare policies on arms with known rewards, or on a labelled data set."""
    from propense.simulation import engine
    from propense.simulation.environments import Arms, Dataset, Environment

    with plain_errors():
        check_output("--html", html)
        environment: Environment
        if means is not None and dataset is None and label is None:
            environment = Arms(
                numbers("--means", means),
                _DEFAULT_HORIZON if horizon is None else horizon,
                noise=noise,
                means_after=None if means_after is None else numbers("--means-after", means_after),
                change_over=change_over,
            )
        elif means is None and dataset is not None and label is not None:
            if noise is not None or means_after is not None or change_over:
                raise SetupError("--noise, --means-after and --change-over go with --means only")
            environment = Dataset(dataset, label, horizon)
            warn(environment.warnings)
        else:
            raise SetupError("give either --means P,P,... or --dataset FILE.csv --label COLUMN")
        with progress("Simulating") as show:
            simulation = engine.simulate(
                environment,
                policy,
                runs=runs,
                seed=seed,
                floor=floor,
                delay=delay,
                window=window,
                slots=() if slots is None else numbers("--slots", slots),
                logs=logs,
                progress=show,
            )
        if as_json:
            print_json(simulation.to_dict())
        else:
            _print_tables(simulation, {"": simulation.policies})
        if html:
            from propense.report.simulation import simulation_page

            write_output("--html", html, simulation_page(simulation).encode())


def study(
    runs: Annotated[int, Option(metavar="N", help="Of each policy.")] = 500,
    seed: Seed = 0,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """Compare ε-greedy, softmax, UCB and Thompson on ten arms, over 10,000 plays."""
    from propense.studies.ten_arms import run_study

    with plain_errors():
        check_output("--html", html)
        with progress("Simulating") as show:
            found = run_study(runs, seed, show)
        if as_json:
            print_json(found.to_dict())
        else:
            _print_tables(found.simulation, found.comparisons)
        if html:
            from propense.report.simulation import study_page

            write_output("--html", html, study_page(found).encode())


def _print_tables(
    simulation: "Simulation", comparisons: dict[str, list["SimulatedPolicy"]]
) -> None:
    from propense.report.simulation_table import HEADINGS, LEGEND, cells, conclusion, setting

    out = console()
    out.print(printable(setting(simulation)))
    for title, results in comparisons.items():
        rows = ([result.policy, *cells(result)] for result in results)
        print_table([title or "Policy", *HEADINGS], rows)
        out.print(printable(" ".join(conclusion(results))))
    out.print(LEGEND)
