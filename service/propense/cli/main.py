"""The `propense` command."""

from importlib.metadata import version as installed_version
from typing import Annotated

import typer

from propense.cli import catalogues, events, experiments, models
from propense.cli.demo import demo
from propense.cli.erase import erase
from propense.cli.evaluate import evaluate_logs
from propense.cli.plan import plan
from propense.cli.service import archive, serve, upgrade
from propense.cli.simulate import simulate, study
from propense.cli.terminal import new_app
from propense.cli.train import train
from propense.cli.two_stage import app as two_stage_app

app = new_app()
app.command()(serve)
app.command()(archive)
app.command()(upgrade)
app.command(no_args_is_help=True)(erase)
app.command()(demo)
app.command()(evaluate_logs)
app.command(no_args_is_help=True)(plan)
app.command()(train)
app.command(no_args_is_help=True)(simulate)
app.command()(study)
app.add_typer(experiments.app, name="experiments")
app.add_typer(catalogues.app, name="catalogue")
app.add_typer(events.app, name="events")
app.add_typer(models.app, name="models")
app.add_typer(two_stage_app, name="two-stage")


@app.callback(invoke_without_command=True, no_args_is_help=True)
def main(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """A bandit decision service that logs true propensities."""
    if version:
        print(f"propense {installed_version('propense')}")
        raise typer.Exit
