"""The candidates' lifts on one axis."""

from collections.abc import Sequence
from functools import partial
from statistics import median_low

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from propense.evaluation.results import PolicyResult
from propense.report.figures import GREY, INK, Margins, figure_svg
from propense.report.formats import compact, shorten
from propense.report.html import Html, element, note, section
from propense.report.labels import LOOKS, bounds, finite, point

_ROW_HEIGHT = 44
_BEHIND_TEXT = {"facecolor": "white", "edgecolor": "none", "pad": 1}


def lifts_section(results: Sequence[PolicyResult]) -> Html:
    return section(
        "lifts",
        "Lift over the logged policy",
        note(
            "An interval wholly to the right of the zero line favours the candidate, and one "
            "wholly to the left favours the logged policy. A dashed interval is approximate. An "
            "arrowhead means that it runs off the plot."
        ),
        # Scaling one drawing down to a phone would leave its text too small to read.
        element("div", _plot(results, is_wide=True), class_="wide-only"),
        element("div", _plot(results, is_wide=False), class_="narrow-only"),
    )


def lift_limits(results: Sequence[PolicyResult]) -> tuple[float, float]:
    """Shows zero and every interval, except for those so wide that they would flatten the rest."""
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
    axes.set_xlabel("Lift, in reward per decision")
    axes.xaxis.set_major_locator(MaxNLocator(6 if is_wide else 5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda value, _: compact(value))
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    axes.axvline(0, color=INK, linewidth=1, zorder=1)
    label = partial(axes.annotate, xycoords=axes.get_yaxis_transform(), textcoords="offset points")
    for row, result in enumerate(results):
        name = f"{row + 1}. {shorten(result.policy, 38)}"
        verdict = f"{LOOKS[result.verdict].words}, {point(result.lift, signed=True)}"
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
    lift, look = result.lift, LOOKS[result.verdict]
    left, right = axes.get_xlim()
    plot = partial(axes.plot, color=look.colour, clip_on=False)
    ends = [min(max(end, left), right) for end in (lift.low, lift.high)]
    plot(ends, [y, y], linewidth=2, linestyle="--" if lift.interval == "approximate" else "-")
    for end, drawn in zip((lift.low, lift.high), ends, strict=True):
        plot(drawn, y, marker="<" if end < left else ">" if end > right else "|")
    if lift.value is not None and left <= lift.value <= right:
        plot(lift.value, y, marker=look.marker, markersize=9, markeredgecolor="white")
