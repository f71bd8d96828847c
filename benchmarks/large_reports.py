"""The size of a real run's pages, and the time to write and to open them, with 70 classes and 100,000 test items."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from generated import FEW_STEPS
from playwright.sync_api import sync_playwright
from running import seconds_of

import fewlabel as fl
from fewlabel.report.shareable import write_report

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import OFFLINE, faults, installed

CLASSES, LABELLED, TESTED, ITEMS_EACH = 70, 3500, 100_000, 10


def cohorts():
    """Each class is a tone of its own, in noise."""
    rng, count = np.random.default_rng(0), LABELLED + TESTED
    first, second = rng.integers(CLASSES, size=(2, count))
    tones = np.sin(np.arange(64) * np.linspace(0.1, 3, CLASSES)[:, None]).astype(np.float32)
    names = np.array([f"Incomplete right bundle branch block of type {it}" for it in range(CLASSES)])
    facts = {"patient": np.arange(count) // ITEMS_EACH, "split": np.repeat(["train", "test"], [LABELLED, TESTED])}
    noise = rng.standard_normal((count, 64), np.float32)
    yield "70 classes", fl.from_arrays(tones[first] + noise, label=names[first], **facts)
    yield (
        "70 labels",
        fl.from_arrays(tones[first] + tones[second] + noise, label=names[first] + ";" + names[second], **facts),
    )
    yield "A number", fl.from_arrays(tones[first] + noise, label=first + rng.random(count), **facts)


def main():
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=installed(), args=OFFLINE).new_page()
        for name, cohort in cohorts():
            run = fl.fit(cohort, out=Path(scratch, name), settings=FEW_STEPS, device="cpu", quiet=True)
            writing = seconds_of(write_report, run.report, run.results)
            print(f"{name}: fit {run.results['seconds']:.0f} s, of which {writing:.1f} s to write the report")
            for page in (run.report, run.examples):
                size, opening = page.stat().st_size / 1e3, seconds_of(tab.goto, page.as_uri())
                print(f"  {page.name}: {size:,.0f} kB, opens in {opening:.2f} s; faults: {faults(tab, page)}")


if __name__ == "__main__":
    main()
