"""A command's findings in a notebook's cell."""

from collections.abc import Sequence
from html import escape

from fewlabel.core.notebook import PLAIN
from fewlabel.report.verdict import Finding

EDGES = {"good": "#009e73", "warning": "#d55e00"}


def findings_html(title: str, findings: Sequence[Finding], report: str | None) -> str:
    """The text takes the notebook's own colours. The `report` lies in a frame, which keeps its styles to itself."""
    parts = [f"<strong>{escape(title)}</strong>"]
    parts += [
        f'<p style="border-left:4px solid {EDGES.get(it.tone, "#8a94a3")};padding-left:.7em;margin:.7em 0">'
        f"<small>{escape(it.question)}</small><br><strong>{escape(it.headline)}</strong> {escape(it.detail)}</p>"
        for it in findings
    ]
    if report:
        parts.append(
            f"<details{'' if findings else ' open'}><summary>The whole report</summary>"
            f'<iframe title="Report" sandbox srcdoc="{escape(report)}" style="width:100%;height:40em;border:0">'
            "</iframe></details>"
        )
    return f'<div {PLAIN} style="max-width:60em;overflow-wrap:anywhere">{"".join(parts)}</div>'
