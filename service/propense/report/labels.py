"""How verdicts, candidates and estimates are written, in every part of an evaluation's page."""

import math
from typing import NamedTuple

from propense.domain.verdict import Verdict
from propense.domain.wording import Tone, Words, of_verdict
from propense.evaluation.results import Estimate, PolicyResult
from propense.report.figures import AMBER, GREEN, GREY, RED
from propense.report.formats import number, shorten
from propense.report.html import Html, element, join


class Look(NamedTuple):
    symbol: str
    marker: str  # matplotlib's nearest to the symbol
    colour: str


LOOKS: dict[Tone, Look] = {
    "good": Look("▲", "^", GREEN),
    "bad": Look("▼", "v", RED),
    "unsure": Look("●", "o", AMBER),
    "unknown": Look("×", "X", GREY),
}


def look_of(verdict: Verdict) -> Look:
    return LOOKS[of_verdict(verdict).tone]


def badge(words: Words) -> Html:
    symbol = element("span", LOOKS[words.tone].symbol, aria_hidden="true")
    return element("span", symbol, " ", words.label, class_=f"badge {words.tone}")


def candidate_name(position: int, result: PolicyResult) -> Html:
    """A candidate's short name, with the position that leads to its verdict and whole name."""
    return join(
        element("a", f"{position}.", href=f"#candidate-{position}", class_="position"),
        "\N{NO-BREAK SPACE}",
        element("bdi", shorten(result.policy, 48), title=result.policy, class_="name"),
    )


def point(estimate: Estimate, *, signed: bool = False) -> str:
    return number(estimate.value, within=_uncertainty(estimate), signed=signed)


def bounds(estimate: Estimate, *, signed: bool = False) -> str:
    low, high = (
        number(bound, within=_uncertainty(estimate), signed=signed)
        for bound in (estimate.low, estimate.high)
    )
    return f"{low} to {high}"


def approximate_tag(*estimates: Estimate) -> Html | None:
    if all(estimate.interval != "approximate" for estimate in estimates):
        return None
    return element("span", "approximate", class_="tag")


def with_interval(estimate: Estimate, *, signed: bool = False) -> Html:
    return join(
        element("span", point(estimate, signed=signed), class_="point"),
        " ",
        element("span", bounds(estimate, signed=signed), class_="interval"),
        " ",
        approximate_tag(estimate),
    )


def finite(*values: float | None) -> list[float]:
    """The values that can be drawn."""
    return [value for value in values if value is not None and math.isfinite(value)]


def _uncertainty(estimate: Estimate) -> float:
    # A very wide interval should not round its estimate down to one digit.
    return (estimate.high - estimate.low) / 4
