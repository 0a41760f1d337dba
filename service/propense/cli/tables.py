"""Results as tables for a terminal."""

from rich import box
from rich.table import Table

from propense.cli.terminal import console, printable
from propense.evaluation.results import Evaluation


def new_table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.4g}"


def print_evaluation(evaluation: Evaluation) -> None:
    table = new_table("policy", "IPS", "SNIPS", "ESS", "mean weight", "max weight", "unsupported")
    for result in evaluation.policies:
        diagnostics = result.diagnostics
        table.add_row(
            printable(result.policy),
            *(number(result.estimates[name].value) for name in ("ips", "snips")),
            f"{diagnostics.ess:,.0f}",
            *map(number, (diagnostics.mean_weight, diagnostics.max_weight)),
            number(diagnostics.unsupported_mass),
        )
    out = console()
    out.print(f"{evaluation.rows:,} decisions, mean reward {number(evaluation.logged_value)}")
    out.print(table)
