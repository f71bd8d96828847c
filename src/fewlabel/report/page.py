"""Pages that work offline, each in one file."""

from pathlib import Path
from typing import Any

import jinja2

from fewlabel.core.files import write_text
from fewlabel.report import plots, shift_plots
from fewlabel.report.findings import findings
from fewlabel.report.verdict import BASELINE_TITLE, METRIC_NAMES, interval, number, pretraining_verdict

MOST_PLOTTED_CLASSES = 20


def write_page(path: Path, template: str, **values: object) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("fewlabel.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "interval": interval, "thousands": "{:,}".format}
    write_text(path, pages.get_template(template).render(values))


def shift_images(shift: dict[str, Any], names: tuple[str, str]) -> dict[str, str]:
    images = {"differences": shift_plots.differences(shift["differences"], names)}
    return images | ({"map": shift_plots.maps({"": shift["map"]}, names)} if shift.get("map") else {})


def write_report(path: Path, results: dict[str, Any]) -> None:
    """The report that can be passed on. It sees only `results`, which hold nothing about any one patient."""
    ranked = [row for row in results.get("classes", []) if "roc" in row]
    commonest = sorted(ranked, key=lambda row: -row["positives"])[:MOST_PLOTTED_CLASSES]
    plotted = [row for row in ranked if row in commonest]
    images = {"training": plots.training(results["curves"])} if results["curves"] else {}
    if results["test"]:
        images["candidates"] = plots.candidates(results)
    if results.get("efficiency"):
        images["efficiency"] = plots.efficiency(results)
    if plotted:
        images |= {curve: plots.ranking(plotted, curve) for curve in ("roc", "precision_recall")}
        images["confusion"] = plots.confusion(results, plotted)
    if "calibration" in results:
        images["calibration"] = shift_plots.reliability({"Test": results["calibration"]})
    if results.get("agreement"):
        images["agreement"] = plots.agreement(results["agreement"])
    if "sleep" in results:
        images["nights"] = plots.nights(results["sleep"])
    if "second_site" in results:
        images |= shift_images(results["second_site"]["shift"], ("First site", "Second site"))
    write_page(
        path,
        "report.html",
        results=results,
        simulated=results["simulated"],
        findings=findings(results),
        names=METRIC_NAMES,
        baseline=BASELINE_TITLE,
        images=images,
        unplotted=len(ranked) - len(plotted),
    )


def write_pretraining_report(path: Path, results: dict[str, Any]) -> None:
    opening, training = pretraining_verdict(results), plots.training(results["curves"])
    write_page(path, "pretraining.html", results=results, findings=opening, training=training, simulated=False)
