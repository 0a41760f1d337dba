"""The pages that `propense simulate --html` and `propense study --html` write."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from propense.report.figures import BLUE, GREEN, INK, RED, panel
from propense.report.formats import compact, percent
from propense.report.html import Html, element, join, note, page, section, table
from propense.report.simulation_table import HEADINGS, LEGEND, cells, conclusion, setting
from propense.simulation.results import Curve, SimulatedPolicy, Simulation
from propense.studies.ten_arms import Study

_COLOURS = (BLUE, RED, GREEN, "#e69f00", "#b5559b", INK, "#56b4e9", "#8c8c8c")
_DASHES = ("solid", "dashed", "dotted")
_PANELS = {
    "best_arm_curve": "Share of plays on the best arm",
    "reward_curve": "Cumulative reward",
    "regret_curve": "Cumulative regret",
}
_BANDS = (
    "A line is the mean over the runs. Its band is the 95% confidence interval of that mean at "
    "each point (Student's t; none for a single run), and may be thinner than the line. It is not "
    "the range of single runs, for which see the table."
)


def simulation_page(simulation: Simulation) -> str:
    """A simulation as one self-contained page, the same each time. Write it as UTF-8."""
    return _page("Simulation", simulation, {"Policies compared": simulation.policies})


def study_page(study: Study) -> str:
    return _page("The ten-armed study", study.simulation, study.comparisons)


def _page(title: str, simulation: Simulation, comparisons: dict[str, list[SimulatedPolicy]]) -> str:
    sections = (
        _comparison(f"comparison-{position}", heading, results)
        for position, (heading, results) in enumerate(comparisons.items(), 1)
    )
    return page(title, element("p", setting(simulation)), sections, note(_BANDS, " ", LEGEND))


def _comparison(anchor: str, heading: str, results: Sequence[SimulatedPolicy]) -> Html:
    panels = (
        panel(
            caption,
            partial(_draw, results, attrgetter(curve), is_share=curve == "best_arm_curve"),
            name=f"{anchor}-{curve}",
            description=f"{caption} for each policy, against plays",
            height=270,
        )
        for curve, caption in _PANELS.items()
    )
    keys = [_key(place, result) for place, result in enumerate(results)]
    rows = ([key, *cells(result)] for key, result in zip(keys, results, strict=True))
    summary = table(["Policy", *HEADINGS], rows, numeric=range(1, len(HEADINGS) + 1))
    winner, sureness = conclusion(results)
    lead = element("p", element("strong", winner), " ", sureness)
    legend = element("ul", (element("li", key) for key in keys), class_="key", aria_label="Key")
    return section(anchor, heading, lead, legend, element("div", panels, class_="panels"), summary)


def _line_style(place: int) -> tuple[str, str]:
    lap, colour = divmod(place, len(_COLOURS))
    return _COLOURS[colour], _DASHES[lap % len(_DASHES)]


def _key(place: int, result: SimulatedPolicy) -> Html:
    colour, dashes = _line_style(place)
    style = f"display:inline-block;width:22px;margin:0 8px 3px 0;border-top:3px {dashes} {colour}"
    return join(element("span", style=style), element("span", result.policy, class_="name"))


def _draw(
    results: Sequence[SimulatedPolicy],
    curve_of: Callable[[SimulatedPolicy], Curve],
    axes: Axes,
    *,
    is_share: bool,
) -> None:
    for place, result in enumerate(results):
        (mean, margin), (colour, dashes) = curve_of(result), _line_style(place)
        axes.fill_between(
            result.plays, mean - margin, mean + margin, color=colour, alpha=0.2, linewidth=0
        )
        marker = "o" if len(mean) == 1 else ""
        axes.plot(result.plays, mean, color=colour, linestyle=dashes, linewidth=1.3, marker=marker)
    axes.set(xlabel="Plays", xlim=(0, results[0].plays[-1]))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(lambda value, _: compact(value))
    axes.yaxis.set_major_formatter(lambda value, _: (percent if is_share else compact)(value))
    if is_share:
        axes.set_ylim(0, 1.02)
    axes.grid(axis="y")
