"""`propense two-stage multilabel` and `propense two-stage ratings`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from propense.cli.options import AsJson, Html, check_output, write_output
from propense.cli.terminal import console, new_app, plain_errors, print_json, print_table, progress
from propense.cli.train import require_learn_extra
from propense.training.settings import TrainingSettings

if TYPE_CHECKING:
    from propense.studies.two_stage.task import Task

Folder = Annotated[Path, Argument(metavar="FOLDER")]
Seeds = Annotated[int, Option(min=2, metavar="N", help="Repeats, each with a log of its own.")]
Visits = Annotated[
    int, Option(min=1, max=1000, metavar="N", help="Logged decisions for each row or user.")
]
Epochs = Annotated[int, Option(min=1, metavar="N", help="For every network.")]
Sets = Annotated[int, Option(min=1, max=200, metavar="N", help="The τ of two-stage-ips.")]

_EPOCHS = 6
_SETS = 5

app = new_app("Compare the losses of `train` on data whose rewards are all known.")


@app.command()
def multilabel(
    folder: Folder,
    seeds: Seeds = 5,
    visits: Visits = 4,
    epochs: Epochs = _EPOCHS,
    sets: Sets = _SETS,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """On train.txt and test.txt, in the layout of Wiki10-31K."""
    with plain_errors():
        require_learn_extra()
        check_output("--html", html)
        from propense.studies.two_stage.multilabel import read_multilabel

        settings = TrainingSettings(epochs=epochs, patience=epochs, sets=sets)
        _compare(read_multilabel(folder), settings, seeds, visits, as_json, html)


@app.command()
def ratings(
    folder: Folder,
    movies: Annotated[int, Option(min=2, metavar="N", help="Keep the N most rated.")] = 1000,
    seeds: Seeds = 5,
    visits: Visits = 20,
    epochs: Epochs = _EPOCHS,
    sets: Sets = _SETS,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """On a simulator fitted to MovieLens ratings, as .dat or .csv files."""
    with plain_errors():
        require_learn_extra()
        check_output("--html", html)
        from propense.studies.two_stage.ratings import read_ratings, simulated_task

        settings = TrainingSettings(epochs=epochs, patience=epochs, sets=sets)
        with progress("Fitting the simulator") as show:
            task = simulated_task(read_ratings(folder, movies), settings, show)
        _compare(task, settings, seeds, visits, as_json, html)


def _compare(
    task: "Task",
    settings: TrainingSettings,
    seeds: int,
    visits: int,
    as_json: bool,
    html: Path | None,
) -> None:
    from propense.report.two_stage import LEGEND, cells, metric_names, two_stage_page
    from propense.studies.two_stage.compare import compare_losses

    with progress("Training") as show:
        comparison = compare_losses(task, settings, seeds=seeds, visits=visits, progress=show)
    means, differences = comparison.means(), comparison.differences()
    if as_json:
        print_json(comparison.to_dict())
    else:
        out = console()
        out.print(comparison.setting())
        for stages, rows in means.items():
            print_table([stages, *metric_names(rows)], cells(rows, differences[stages]))
        out.print(LEGEND)
    if html:
        page = two_stage_page(comparison.setting(), means, differences)
        write_output("--html", html, page.encode())
