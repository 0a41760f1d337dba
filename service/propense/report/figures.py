"""Turns a matplotlib drawing into SVG that can sit beside others in a page."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from xml.etree import ElementTree

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from propense.report.html import Content, Html, element

# The hues are Okabe and Ito's, darkened to read as text. style.css repeats them.
INK, GREY, RULE = "#1c2430", "#5b6675", "#e1e5ea"
BLUE, GREEN, RED, AMBER = "#0067a5", "#00775a", "#b8430a", "#8a6100"

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for more scripts
    "svg.hashsalt": "propense",
    "text.parse_math": False,
    "text.color": INK,
    "font.sans-serif": ["DejaVu Sans", "Helvetica Neue", "Arial"],
    "font.monospace": ["DejaVu Sans Mono", "Menlo", "Consolas"],
    "font.size": 9,
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.labelcolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": RULE,
    "xtick.color": GREY,
    "ytick.color": GREY,
}
_PIXELS_PER_INCH = 96
_REFERENCE = re.compile(r"(?<=^url\(#)[^)]+|(?<=^#).+")
# matplotlib's settings and the warning filters belong to the whole process.
_drawing = threading.Lock()


class Margins(NamedTuple):
    """The room around the axes, in CSS pixels. Fixed, so that small multiples line up."""

    left: int = 66
    right: int = 18
    top: int = 10
    bottom: int = 42


_DEFAULT_MARGINS = Margins()


def figure_svg(
    draw: Callable[[Axes], None],
    *,
    name: str,
    description: str,
    width: int,
    height: int,
    margins: Margins = _DEFAULT_MARGINS,
) -> Html:
    """Calls `draw` on fresh axes. Sizes are in CSS pixels.

    `name` prefixes the ids and must be unique in the page. `description` is for screen readers.
    Text from outside must go through `html.printable` before it is drawn.
    """
    output = io.StringIO()
    with _drawing, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # a user's matplotlibrc might send labels through LaTeX
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", message=r"(?s)Glyph \d+ .*missing from")
        figure = Figure(figsize=(width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH))
        figure.subplots_adjust(
            left=margins.left / width,
            right=1 - margins.right / width,
            top=1 - margins.top / height,
            bottom=margins.bottom / height,
        )
        draw(figure.add_subplot())
        figure.savefig(output, format="svg", transparent=True)

    root = ElementTree.fromstring(output.getvalue())
    definitions = root.iterfind(".//{*}defs/*[@id]")
    ids = {node.attrib["id"]: f"{name}-{index}" for index, node in enumerate(definitions)}
    return element(
        "svg",
        (_inline(node, ids) for node in root),
        viewBox=root.attrib["viewBox"],
        width=str(width),
        height=str(height),
        role="img",
        aria_label=description,
    )


def panel(caption: Content, draw: Callable[[Axes], None], *below: Content, **options: Any) -> Html:
    """One of a row of small plots, under its caption. `options` are those of `figure_svg`."""
    plot = figure_svg(draw, width=330, **options)
    return element("figure", element("figcaption", caption), plot, *below)


def _inline(node: ElementTree.Element, ids: dict[str, str]) -> Html | None:
    """Drops namespaces, the date, the page-wide style and the ids that nothing refers to."""
    tag = node.tag.rpartition("}")[2]
    if tag in ("metadata", "style"):
        return None
    attributes: dict[str, str | None] = {}
    for qualified, value in node.attrib.items():
        key = qualified.rpartition("}")[2]
        if key == "id":
            attributes[key] = ids.get(value)
        elif key in ("href", "clip-path"):
            attributes[key] = _REFERENCE.sub(lambda match: ids[match[0]], value)
        else:
            attributes[key] = " ".join(value.split())
    text = node.text if tag in ("text", "tspan") else None
    return element(tag, text, (_inline(child, ids) for child in node), **attributes)
