"""The look of every plot, and its way into a page. A plot is one panel as wide as a phone; pages lay them out."""

import io
import textwrap
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from fewlabel.core.geojson import DISTINCT_COLOURS
from fewlabel.report.page import embedded
from fewlabel.report.wording import short

INK, GREY = "#1c2430", "#8a94a3"
MARKERS = "ox^s+Dv1<P>2*X3p4hd|"
SIZE = 3.3, 2.5  # inches
# Fixed, since finding them would take as long as all the rest.
MARGINS = 0.2, 0.18, 0.75, 0.79
LEGEND_LETTERS = 38  # on a line
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-3, 6),
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "fewlabel",
    "text.parse_math": False,  # a class name with dollar signs is still text
}


def plot[**Arguments](draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, str]:
    """Make a function that draws on axes return the image's address. Lines that have a label get a legend below."""

    @wraps(draw)
    def drawn(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        svg = io.BytesIO()
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()  # a notebook's own style must not reach the report
            matplotlib.rcParams.update(STYLE)
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the letters
            figure = Figure(SIZE)
            axes = figure.add_axes(MARGINS)
            axes.locator_params(nbins=5)
            draw(axes, *arguments, **options)
            whole = Bbox([(0, -_legend(figure, axes)), SIZE])
            figure.savefig(svg, format="svg", bbox_inches=whole, metadata={"Date": None, "Creator": None})
        return embedded(svg.getvalue(), "svg+xml")

    return drawn


def _legend(figure: Figure, axes: Axes) -> float:
    """Add it, and give its height in inches."""
    if not (lines := [it for it in axes.get_lines() if it.get_gid()]):
        return 0
    names = [textwrap.fill(short(str(it.get_label()), 3 * LEGEND_LETTERS), LEGEND_LETTERS) for it in lines]
    columns = 2 if max(map(len, names)) < LEGEND_LETTERS / 3 else 1
    legend = figure.legend(lines, names, loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=columns, frameon=False)
    return legend.get_window_extent().height / figure.dpi


def look(index: int, name: str | None = None) -> dict[str, Any]:
    """The style of one line among several, with its `name` in the legend. Its marker tells it without its colour."""
    style = {
        "color": [it / 255 for it in DISTINCT_COLOURS[index % len(DISTINCT_COLOURS)]],
        "marker": MARKERS[index % len(MARKERS)],
        "fillstyle": "none",  # so that it hides no other
    }
    # Matplotlib would leave out a name that starts with an underscore, so an id marks the lines to list.
    return style | ({} if name is None else {"label": name, "gid": f"named_{index}"})


def count_labels(axes: Axes, counts: list[int]) -> None:
    """Put numbers of labels along the bottom."""
    axes.set(xscale="log", xlabel="Labels")
    axes.set_xticks(counts, [f"{it:,}" for it in counts])
    axes.minorticks_off()
