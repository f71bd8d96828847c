"""Every command's report.html. It sees only the results, which hold nothing about any one patient."""

from pathlib import Path

from fewlabel.measure.scores import Figures
from fewlabel.report import plots, study_plots
from fewlabel.report.cluster_verdict import counted_as_one
from fewlabel.report.findings import findings
from fewlabel.report.page import write_page
from fewlabel.report.study import sections


def write_report(path: Path, results: Figures) -> None:
    write_page(
        path,
        f"{results['command']}.html",
        simulated=results.get("simulated", False),
        results=results,
        findings=findings(results),
        plots=plots,
        study_plots=study_plots,
        sections=sections,
        counted_as_one=counted_as_one,
    )
