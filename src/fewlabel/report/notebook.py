"""A command's findings in a notebook's cell."""

from collections.abc import Sequence

from fewlabel.core.notebook import PLAIN
from fewlabel.report.page import PAGES
from fewlabel.report.wording import Finding


def findings_html(title: str, findings: Sequence[Finding], report: str | None) -> str:
    """The text takes the notebook's own colours. The `report` lies in a frame, which keeps its styles to itself."""
    return PAGES.get_template("notebook.html").render(title=title, findings=findings, report=report, plain=PLAIN)
