"""The look of every plot, and its way into a page."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")

# From Okabe and Ito's palette, which stays distinct under colour-blindness.
BLUE, ORANGE, INK, GREY = "#0072b2", "#d55e00", "#1c2430", "#8a94a3"
WIDTH = 9.0  # inches
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "fewlabel",
    "text.parse_math": False,  # a class name with dollar signs is still text
    "text.usetex": False,
}


def plot(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Make a function that draws a figure return it as an image's address, which no text inside can break out of."""

    @wraps(draw)
    def drawn(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        svg = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the letters
            draw(*arguments, **options).savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return drawn


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """`count` plots in rows of `columns`, each `height` inches high."""
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, rows * height))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def short(name: str, length: int = 22) -> str:
    text = "".join(char for char in name if char.isprintable())
    return text if len(text) <= length else textwrap.wrap(text, length - 1)[0] + "…"
