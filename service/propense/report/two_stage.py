"""The page that `propense two-stage --html` writes, and the cells of its tables."""

from collections.abc import Mapping
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from propense.report.figures import BLUE, GREY, Margins, panel
from propense.report.html import Html, element, note, page, section, table

# By policy, then by metric: the mean and the two ends of its interval.
Rows = Mapping[str, Mapping[str, tuple[float, float, float]]]

LEGEND = (
    "Means over the seeds, with 95% intervals (Student's t). Differences from ips are paired by "
    "seed. The intervals are not adjusted for the number of comparisons."
)


def metric_names(rows: Rows) -> list[str]:
    return list(next(iter(rows.values())))


def cells(means: Rows, differences: Rows) -> list[list[str]]:
    return [
        [policy + suffix, *(f"{m:{sign}.3f} ± {high - m:.3f}" for m, _, high in row.values())]
        for rows, suffix, sign in ((means, "", ""), (differences, " − ips", "+"))
        for policy, row in rows.items()
    ]


def two_stage_page(setting: str, means: Mapping[str, Rows], differences: Mapping[str, Rows]) -> str:
    """The page, with a section for each key that `means` and `differences` share."""
    sections = (
        _stages(f"stages-{place}", heading, means[heading], differences[heading])
        for place, heading in enumerate(means, 1)
    )
    opening = section("setting", "Setting", element("p", setting), note(LEGEND))
    return page("Losses compared", opening, sections)


def _stages(anchor: str, heading: str, means: Rows, differences: Rows) -> Html:
    metrics = metric_names(means)
    panels = (
        panel(
            metric + suffix,
            partial(_draw, rows, metric, marks_zero=rows is differences),
            name=f"{anchor}-{place}-{part}",
            description=f"{heading}: {metric}{suffix} for each policy, with 95% intervals",
            height=40 + 24 * len(rows),
            margins=Margins(left=20 + 6 * max(map(len, means)), bottom=26),
        )
        for part, (rows, suffix) in enumerate(((means, ""), (differences, ", less that of ips")))
        # The table alone has precision at 1, so that the plots make rows of three.
        for place, metric in enumerate(metrics[1:])
    )
    summary = table(
        ["Policy", *metrics], cells(means, differences), numeric=range(1, len(metrics) + 1)
    )
    return section(anchor, heading, element("div", panels, class_="panels"), summary)


def _draw(rows: Rows, metric: str, axes: Axes, *, marks_zero: bool) -> None:
    for place, row in enumerate(rows.values()):
        mean, low, high = row[metric]
        axes.plot([low, high], [place, place], color=BLUE)
        axes.plot(mean, place, "o", color=BLUE, markersize=5)
    if marks_zero:
        axes.axvline(0, color=GREY, linestyle="dashed", linewidth=1)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.grid(axis="x")
