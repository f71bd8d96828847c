"""Pages that work offline, each in one file."""

import base64
from pathlib import Path

import jinja2

from fewlabel.core.errors import counted, some
from fewlabel.core.files import write_text
from fewlabel.report import tables
from fewlabel.report.wording import BASELINE_TITLE, METRIC_NAMES, interval, number

PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("fewlabel.report"),
    autoescape=jinja2.select_autoescape(default=True, disabled_extensions=["md"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
PAGES.filters |= {"number": number, "interval": interval, "counted": counted, "some": some}
PAGES.filters |= {"thousands": "{:,}".format, "percent": "{:.0%}".format, "metric": METRIC_NAMES.get}
PAGES.globals |= {"names": METRIC_NAMES, "baseline": BASELINE_TITLE, "tables": tables}


def write_page(path: Path, template: str, *, simulated: bool = False, **values: object) -> None:
    write_text(path, PAGES.get_template(template).render(values, simulated=simulated))


def embedded(image: bytes, kind: str) -> str:
    """An image as an address that holds it, which no text inside can break out of."""
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
