"""Each candidate's lift as the rows accumulate."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from propense.evaluation.results import Checkpoint, PolicyResult
from propense.report.figures import INK, figure_svg
from propense.report.formats import compact, counted
from propense.report.html import Html, element, note, section
from propense.report.labels import LOOKS, approximate_tag, badge, candidate_name, finite


def history_section(results: Sequence[PolicyResult]) -> Html:
    panels = (_panel(position, result) for position, result in enumerate(results, 1))
    return section(
        "history",
        "Lift as the data accumulate",
        note(
            "The line is the lift and the band is its interval. Each plot has its own scale, "
            "fitted to the late rows, so the early, wider band runs off it. The dotted line marks "
            "the checkpoint since which the band has stayed clear of zero."
        ),
        element("div", panels, class_="panels"),
    )


def settled_at(result: PolicyResult) -> Checkpoint | None:
    """The first of the unbroken run of checkpoints, up to the last, that bear out the verdict."""

    def bears_out(checkpoint: Checkpoint) -> bool:
        if result.verdict == "better":
            return checkpoint.lift.low > 0
        return result.verdict == "worse" and checkpoint.lift.high < 0

    run = list(takewhile(bears_out, reversed(result.history)))
    return run[-1] if run else None


def history_limits(result: PolicyResult) -> tuple[float, float]:
    """Axis limits that show zero, the last interval, and the estimate at which it settled."""
    last, settled = result.history[-1].lift, settled_at(result)
    shown = finite(0.0, last.low, last.high, last.value, settled.lift.value if settled else None)
    padding = 0.7 * (max(shown) - min(shown)) or 1.0
    return min(shown) - padding, max(shown) + padding


def _panel(position: int, result: PolicyResult) -> Html:
    caption = element("figcaption", candidate_name(position, result))
    if not result.history:
        return element("figure", caption, note("No history was recorded."))
    plot = figure_svg(
        partial(_draw, result),
        name=f"history-{position}",
        description=f"The lift of candidate {position} and its interval, against rows",
        width=330,
        height=210,
    )
    settled = settled_at(result)
    summary = note(
        badge(result.verdict),
        f" since {counted(settled.rows, 'row')} " if settled else " ",
        approximate_tag(*(checkpoint.lift for checkpoint in result.history)),
    )
    return element("figure", caption, plot, summary)


def _draw(result: PolicyResult, axes: Axes) -> None:
    history, colour, settled = result.history, LOOKS[result.verdict].colour, settled_at(result)
    bottom, top = history_limits(result)
    rows = [max(checkpoint.rows, 1) for checkpoint in history]
    # Rows more than three decades back say little, unless the band had left zero by then.
    first = max(rows[0], min(rows[-1] / 1000, settled.rows / 4 if settled else rows[-1]))
    axes.set(xscale="log", xlim=(first / 1.15, rows[-1] * 1.15), ylim=(bottom, top))
    axes.set_xlabel("Rows (log scale)")
    if rows[-1] < 5 * first:
        axes.set_xticks(sorted({first, rows[-1]}))
    else:
        subdivisions = (1, 2, 5) if rows[-1] < 50 * first else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=subdivisions, numticks=7))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: compact(value))
    axes.grid(axis="y")
    axes.axhline(0, color=INK, linewidth=1)

    def drawable(value: float | None) -> float:
        # Far enough out to keep a line's slope, and near enough for a browser to draw it.
        slack = 100 * (top - bottom)
        return float("nan") if value is None else min(max(value, bottom - slack), top + slack)

    lows = [drawable(checkpoint.lift.low) for checkpoint in history]
    highs = [drawable(checkpoint.lift.high) for checkpoint in history]
    values = [drawable(checkpoint.lift.value) for checkpoint in history]
    axes.fill_between(rows, lows, highs, color=colour, alpha=0.16, linewidth=0)
    edge = "--" if history[-1].lift.interval == "approximate" else "-"
    axes.plot(rows, lows, rows, highs, color=colour, linewidth=0.6, linestyle=edge)
    axes.plot(rows, values, color=colour, linewidth=1.6)
    axes.plot([rows[-1]] * 2, [lows[-1], highs[-1]], color=colour, linewidth=1.2, linestyle=edge)
    axes.plot(rows[-1], values[-1], color=colour, marker="o", markersize=4)
    if settled:
        axes.axvline(settled.rows, color=INK, linewidth=1, linestyle=":")
