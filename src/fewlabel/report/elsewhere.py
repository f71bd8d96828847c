"""The reports of `shift`, `evaluate` and `adapt`."""

from pathlib import Path
from typing import Any

import pandas as pd

from fewlabel.report import plots, shift_plots
from fewlabel.report.findings import findings
from fewlabel.report.page import shift_images, write_page
from fewlabel.report.verdict import METRIC_NAMES

SIDES = {"shift": ("A", "B"), "evaluate": ("Home", "Here"), "adapt": ("Source", "Target")}


def write_elsewhere_report(path: Path, results: dict[str, Any]) -> None:
    """It sees only `results`, and so can be passed on."""
    command = results["command"]
    images = shift_images(results["shift"], SIDES[command]) if results["shift"] else {}
    scored: dict[str, Any] = {}
    if command == "evaluate":
        scored = ({"Home": results["drop"]["home"]} if results["drop"] else {}) | {"Here": results}
    if command == "adapt":
        titled = {
            f"{name.capitalize()}: overlap {it['overlap']:.2f}": it["places"] for name, it in results["maps"].items()
        }
        images |= {"map": shift_plots.maps(titled, SIDES[command]), "training": plots.training(results["curves"])}
        if measured := results["adaptation"]["measured"]:
            scored = {name.capitalize(): measured[name] for name in ("before", "after")}
    if calibrations := {name: it["calibration"] for name, it in scored.items() if "calibration" in it}:
        images["calibration"] = shift_plots.reliability(calibrations)
    if results.get("agreement"):
        images["agreement"] = plots.agreement(results["agreement"])
    values = {"results": results, "findings": findings(results), "names": METRIC_NAMES, "images": images}
    write_page(path, f"{command}.html", **values, simulated=results.get("simulated", False))


def write_private_maps(path: Path, points: pd.DataFrame) -> None:
    names = [it for it in ("cohort", "site", "domain", "patient", "label") if it in points]
    maps = [(f"By {name}", shift_plots.map_by(points, name)) for name in names]
    write_page(path, "examples.html", sections={"The map": maps}, nights=[], simulated=False)
