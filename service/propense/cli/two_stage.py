"""`propense two-stage multilabel` and `propense two-stage ratings`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from propense.cli.options import AsJson, Html, check_output, write_output
from propense.cli.terminal import console, new_app, plain_errors, print_json, print_table, progress
from propense.cli.train import (
    PresetOption,
    Temperature,
    by_preset,
    check_temperature,
    require_learn_extra,
)
from propense.studies.two_stage.protocol import PROTOCOLS, Difference, Protocol, without
from propense.training.settings import PRESETS, Loss, Preset, TrainingSettings

if TYPE_CHECKING:
    from propense.studies.two_stage.task import Task

# The default is shorter than that of `train`, as a run trains dozens of networks.
SETTINGS = {**PRESETS, Preset.DEFAULT: TrainingSettings(epochs=6, sets=5)}
ROW_VISITS = {Preset.DEFAULT: 4, Preset.PAPER: 5}
USER_VISITS = {Preset.DEFAULT: 20, Preset.PAPER: 5}


def _count(description: str, defaults: Iterable[int], most: int | None = None) -> Any:
    """An option for a count that each preset has a default for."""
    return Option(min=1, max=most, metavar="N", show_default=by_preset(*defaults), help=description)


Folder = Annotated[Path, Argument(metavar="FOLDER")]
Seeds = Annotated[int, Option(min=2, metavar="N", help="Repeats of the training.")]
Visits = Annotated[int | None, _count("Logged decisions for each row.", ROW_VISITS.values(), 1000)]
UserVisits = Annotated[
    int | None, _count("Logged decisions for each user.", USER_VISITS.values(), 1000)
]
Epochs = Annotated[int | None, _count("For every network.", (s.epochs for s in SETTINGS.values()))]
Sets = Annotated[
    int | None, _count("The τ of two-stage-ips.", (s.sets for s in SETTINGS.values()), 200)
]
OtherTemperature = Annotated[
    float | None,
    Option(
        callback=check_temperature, metavar="T", help="Add a row for two-stage-ips at this one."
    ),
]

Losses = Annotated[list[Loss] | None, Option("--loss", help="Compare only these with ips.")]
Without = Annotated[
    list[Difference] | None,
    Option(help="Undo one of the paper preset's differences from the default."),
]

app = new_app("Compare the losses of `train` on data whose rewards are all known.")


@app.command()
def multilabel(
    folder: Folder,
    preset: PresetOption = Preset.DEFAULT,
    seeds: Seeds = 5,
    visits: Visits = None,
    epochs: Epochs = None,
    sets: Sets = None,
    temperature: Temperature = None,
    other_temperature: OtherTemperature = None,
    losses: Losses = None,
    without: Without = None,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """On train.txt and test.txt, in the layout of Wiki10-31K."""
    with plain_errors():
        require_learn_extra()
        check_output("--html", html)
        from propense.studies.two_stage.multilabel import read_multilabel

        settings, protocol = _setup(preset, epochs, sets, temperature, without)
        task, visits = read_multilabel(folder), visits or ROW_VISITS[preset]
        _compare(task, settings, protocol, other_temperature, losses, seeds, visits, as_json, html)


@app.command()
def ratings(
    folder: Folder,
    movies: Annotated[int, Option(min=2, metavar="N", help="Keep the N most rated.")] = 1000,
    preset: PresetOption = Preset.DEFAULT,
    seeds: Seeds = 5,
    visits: UserVisits = None,
    epochs: Epochs = None,
    sets: Sets = None,
    temperature: Temperature = None,
    other_temperature: OtherTemperature = None,
    losses: Losses = None,
    without: Without = None,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """On a simulator fitted to MovieLens ratings, as .dat or .csv files."""
    with plain_errors():
        require_learn_extra()
        check_output("--html", html)
        from propense.studies.two_stage.ratings import read_ratings, simulated_task

        settings, protocol = _setup(preset, epochs, sets, temperature, without)
        # The simulator ignores the preset, so that all presets are judged on the same labels.
        for_simulator, _ = _setup(Preset.DEFAULT, epochs)
        with progress("Fitting the simulator") as show:
            task = simulated_task(read_ratings(folder, movies), for_simulator, show)
        visits = visits or USER_VISITS[preset]
        _compare(task, settings, protocol, other_temperature, losses, seeds, visits, as_json, html)


def _setup(
    preset: Preset,
    epochs: int | None,
    sets: int | None = None,
    temperature: float | None = None,
    undone: list[Difference] | None = None,
) -> tuple[TrainingSettings, Protocol]:
    """The preset, with each option that was given in place of its value."""
    settings = SETTINGS[preset].overridden(epochs=epochs, sets=sets, temperature=temperature)
    protocol = PROTOCOLS[preset]
    for difference in undone or ():
        settings, protocol = without(difference, settings, protocol)
    return (
        replace(settings, patience=settings.epochs),
        replace(protocol, logger_epochs=epochs or protocol.logger_epochs),
    )


def _compare(
    task: "Task",
    settings: TrainingSettings,
    protocol: Protocol,
    other_temperature: float | None,
    losses: list[Loss] | None,
    seeds: int,
    visits: int,
    as_json: bool,
    html: Path | None,
) -> None:
    from propense.report.two_stage import LEGEND, cells, metric_names, two_stage_page
    from propense.studies.two_stage.compare import compare_losses

    with progress("Training") as show:
        comparison = compare_losses(
            task,
            settings,
            seeds=seeds,
            visits=visits,
            progress=show,
            protocol=protocol,
            other_temperature=other_temperature,
            losses=losses or tuple(Loss),
        )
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
