"""The plots of the candidates' lifts: side by side, and as the rows accumulate."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from statistics import median_low

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from propense.domain.wording import of_verdict
from propense.evaluation.results import Checkpoint, Evaluation, PolicyResult
from propense.report.figures import GREY, INK, Margins, figure_svg, panel
from propense.report.formats import compact, counted, shorten
from propense.report.html import Html, element, note, section
from propense.report.labels import (
    approximate_tag,
    badge,
    bounds,
    candidate_name,
    finite,
    look_of,
    point,
)

_ROW_HEIGHT = 44
_BEHIND_TEXT = {"facecolor": "white", "edgecolor": "none", "pad": 1}


def lifts_section(evaluation: Evaluation) -> Html:
    results, rival = evaluation.policies, evaluation.rival
    good, bad = ("left", "right") if evaluation.lower_is_better else ("right", "left")
    return section(
        "lifts",
        f"Lift over {rival}",
        note(
            f"An interval wholly to the {good} of the zero line favours the candidate, and one "
            f"wholly to the {bad} favours {rival}. A dashed interval is approximate. An "
            "arrowhead means that it runs off the plot."
        ),
        # Scaling one drawing down to a phone would leave its text too small to read.
        element("div", _plot(results, is_wide=True), class_="wide-only"),
        element("div", _plot(results, is_wide=False), class_="narrow-only"),
    )


def lift_limits(results: Sequence[PolicyResult]) -> tuple[float, float]:
    """Axis limits that show zero and every interval, but for any that would flatten the rest."""
    estimable = [result for result in results if result.verdict != "not_estimable"] or results
    ends = [finite(result.lift.low, result.lift.high) for result in estimable]
    reaches = [max(map(abs, pair)) for pair in ends if any(pair)]
    furthest = 6 * median_low(reaches) if reaches else 0.0
    shown = [0.0]
    for result, pair in zip(estimable, ends, strict=True):
        shown += [end for end in pair if abs(end) <= furthest or result.verdict != "undecided"]
        shown += finite(result.lift.value)
    padding = 0.08 * (max(shown) - min(shown)) or 1.0
    return min(shown) - padding, max(shown) + padding


def _plot(results: Sequence[PolicyResult], *, is_wide: bool) -> Html:
    margins = Margins(left=330, right=230, top=4) if is_wide else Margins(left=18, top=4)
    row_height = _ROW_HEIGHT if is_wide else _ROW_HEIGHT + 16
    return figure_svg(
        partial(_draw, results, is_wide),
        name="lifts-wide" if is_wide else "lifts-narrow",
        description="Each candidate's lift and interval, as listed in the verdicts",
        width=1040 if is_wide else 360,
        height=row_height * max(len(results), 1) + margins.top + margins.bottom,
        margins=margins,
    )


def _draw(results: Sequence[PolicyResult], is_wide: bool, axes: Axes) -> None:
    axes.set(xlim=lift_limits(results), ylim=(max(len(results), 1) - 0.5, -0.5), yticks=[])
    axes.set_xlabel(f"Lift per {results[0].per if results else 'decision'}")
    axes.xaxis.set_major_locator(MaxNLocator(6 if is_wide else 5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda value, _: compact(value))
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    axes.axvline(0, color=INK, linewidth=1, zorder=1)
    label = partial(axes.annotate, xycoords=axes.get_yaxis_transform(), textcoords="offset points")
    for row, result in enumerate(results):
        name = f"{row + 1}. {shorten(result.policy, 38)}"
        verdict = f"{of_verdict(result.verdict).label}, {point(result.lift, signed=True)}"
        if result.lift.interval == "approximate":
            verdict += " (approximate)"
        if is_wide:
            label(name, (0, row), (-246, -3), family="monospace")
            label(verdict, (1, row), (10, 2), size=8)
            label(bounds(result.lift, signed=True), (1, row), (10, -9), size=8, color=GREY)
        else:
            label(name, (0, row), (0, 10), family="monospace", bbox=_BEHIND_TEXT)
            label(verdict, (0, row), (0, -1), size=8, color=GREY, bbox=_BEHIND_TEXT)
        _draw_interval(axes, result, row if is_wide else row + 0.26)


def _draw_interval(axes: Axes, result: PolicyResult, y: float) -> None:
    lift, look = result.lift, look_of(result.verdict)
    left, right = axes.get_xlim()
    plot = partial(axes.plot, color=look.colour, clip_on=False)
    ends = [min(max(end, left), right) for end in (lift.low, lift.high)]
    plot(ends, [y, y], linewidth=2, linestyle="--" if lift.interval == "approximate" else "-")
    for end, drawn in zip((lift.low, lift.high), ends, strict=True):
        plot(drawn, y, marker="<" if end < left else ">" if end > right else "|")
    if lift.value is not None and left <= lift.value <= right:
        plot(lift.value, y, marker=look.marker, markersize=9, markeredgecolor="white")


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
        is_clear = checkpoint.lift.low > 0 if result.lift.low > 0 else checkpoint.lift.high < 0
        return is_clear and result.verdict in ("better", "worse")

    run = list(takewhile(bears_out, reversed(result.history)))
    return run[-1] if run else None


def history_limits(result: PolicyResult) -> tuple[float, float]:
    """Axis limits that show zero, the last interval, and the estimate at which it settled."""
    last, settled = result.history[-1].lift, settled_at(result)
    shown = finite(0.0, last.low, last.high, last.value, settled.lift.value if settled else None)
    padding = 0.7 * (max(shown) - min(shown)) or 1.0
    return min(shown) - padding, max(shown) + padding


def _panel(position: int, result: PolicyResult) -> Html:
    caption, settled = candidate_name(position, result), settled_at(result)
    if not result.history:
        return element("figure", element("figcaption", caption), note("No history was recorded."))
    summary = note(
        badge(of_verdict(result.verdict)),
        f" since {counted(settled.rows, 'row')} " if settled else " ",
        approximate_tag(*(checkpoint.lift for checkpoint in result.history)),
    )
    draw, name = partial(_draw_history, result), f"history-{position}"
    description = f"The lift of candidate {position} and its interval, against rows"
    return panel(caption, draw, summary, name=name, description=description, height=210)


def _draw_history(result: PolicyResult, axes: Axes) -> None:
    history, colour, settled = result.history, look_of(result.verdict).colour, settled_at(result)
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
