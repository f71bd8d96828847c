"""The pages in a browser. Those of the other commands are checked by the tests that write them anyway."""

import base64
import io
import re
from itertools import combinations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from browser import faults
from PIL import Image

from fewlabel.core.geojson import DISTINCT_COLOURS
from fewlabel.data.task import Task
from fewlabel.measure import scores
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.tidy import AXES
from fewlabel.report import plots, plotting, strips, tables
from fewlabel.report.cohort_verdict import _gain
from fewlabel.report.findings import findings
from fewlabel.report.shareable import write_report
from fewlabel.report.study import Section
from fewlabel.report.timelines import timelines, write_timelines
from fewlabel.report.wording import interval

NAMES = tuple(f"Incomplete right_bundle_branch_block_with_left_anterior_hemiblock, type {it:02}" for it in range(70))


def ink(strip):
    """(rows, width): where a line runs along the middle of each row."""
    image = Image.open(io.BytesIO(base64.b64decode(strip.image.partition(",")[2])))
    return ~np.asarray(image)[strips.SPAN_ROW :: strips.SPAN_ROW]


def test_a_runs_pages_are_readable(ecg_run, readable):
    readable(ecg_run / "report.html", ecg_run / "examples.html")


@pytest.mark.parametrize(
    ("flaw", "fault"),
    [
        ("<script>1</script>", "console: "),
        ('<p style="width: 400px">x', "screen: wider than the page"),
        ('<div class="wide"><p style="width: 700px">x', "print: a table is cut off"),
        ("<style>.panels img { width: 12rem }</style>", "screen: small text: Step"),
        ("<style>.curves svg { width: 5rem }</style>", "screen: small text: Precision"),
        ("<style>@media print { td { font-size: 7px } }</style>", "print: small text"),
        ("<style>details::details-content { content-visibility: hidden }</style>", "print: a fold is not printed"),
        ("<style>.note::before { content: '' !important }</style>", "findings differ by colour alone"),
    ],
)
def test_the_browser_finds_a_planted_flaw(flaw, fault, tone_run, browser, tmp_path):
    (page := tmp_path / "page.html").write_text(tone_run.report.read_text().replace("</body>", flaw))
    assert any(fault in it for it in faults(browser(), page))


def test_the_browser_finds_a_request_and_a_broken_image(browser, tmp_path):
    (page := tmp_path / "page.html").write_text('<img src="missing.png">')
    assert {f"request: {tmp_path.as_uri()}/missing.png", "screen: an image is broken"} <= set(faults(browser(), page))


def test_the_browser_finds_lines_that_differ_by_colour_alone(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(plotting, "MARKERS", "o")
    (page := tmp_path / "page.html").write_text(f'<img src="{plots.scatter([[(0, 0)], [(1, 1)]], "ab")}">')
    assert "screen: lines differ by colour alone" in faults(browser(), page)


@pytest.mark.parametrize("deficiency", ["protanopia", "deuteranopia", "tritanopia"])
def test_the_colours_of_classes_stay_apart_under_colour_blindness(deficiency, browser):
    confusable = {"tritanopia": [(0, 158, 115), (0, 150, 180)]}.get(deficiency, [(190, 110, 40), (115, 130, 35)])
    colours, tab = [*DISTINCT_COLOURS, *confusable], browser()
    tab.goto("about:blank")
    tab.set_content(
        "<body style='margin: 0'>" + "".join(f"<div style='border: 5px solid rgb{it}'></div>" for it in colours)
    )
    session = tab.context.new_cdp_session(tab)
    session.send("Emulation.setEmulatedVisionDeficiency", {"type": deficiency})
    shot = Image.open(io.BytesIO(tab.screenshot(clip={"x": 0, "y": 0, "width": 1, "height": 10 * len(colours)})))
    session.detach()
    *ours, first, second = np.asarray(shot.convert("RGB"), float)[5::10, 0]
    assert min(np.linalg.norm(a - b) for a, b in combinations(ours, 2)) > 35 > np.linalg.norm(first - second)


@pytest.mark.parametrize("task", ["class", "multilabel"])
def test_seventy_long_names_make_a_small_readable_page(task, tone_run, tmp_path, readable):
    truth = np.tile(np.eye(70), (5, 1))
    chosen = truth.copy()
    chosen[3::70] = truth[68]
    answers = scores.Answers(truth, truth + np.random.default_rng(0).random(truth.shape) * 2, chosen)
    results = tone_run.results | {"task": task, "thresholds": dict.fromkeys(NAMES, 0.5)}
    results["classes"] = scores.by_class(NAMES, answers, Bootstrap(np.arange(350) % 10))
    results["confusion"] = (truth.T @ chosen).astype(int).tolist()
    groups = [{"name": f"Universitätsklinikum {it}", "patients": 9, "shares": [0.1] * 70} for it in range(12)]
    results["domains"] = [{"column": "site", "groups": groups, "labels": results["classes"], "given_away": []}]
    if task == "multilabel":
        del results["confusion"]
    write_report(page := tmp_path / "report.html", results)
    text = page.read_text()
    assert len(text) < 400_000
    assert text.count("<polyline") == 2 * 70
    assert (f'{NAMES[3]}</td><td class="text">{NAMES[68]}</td><td>5</td><td>100%' in text) == (task == "class")
    readable(page)


@pytest.mark.parametrize("classes", [NAMES, ("N1", "N2", "N3", "REM", "W"), ()], ids=["classes", "sleep", "number"])
def test_a_timeline_of_100_000_spans_is_small_and_readable(classes, tmp_path, readable):
    rng, start = np.random.default_rng(0), np.arange(100_000.0)
    answers = rng.choice(classes, len(start)) if classes else rng.integers(40, 180, len(start)).astype(float)
    table = pd.DataFrame({"file": "holter", "start": start, "end": start + 1, "prediction": answers})
    write_timelines(page := tmp_path / "page.html", table, Task(kind="class" if classes else "number", classes=classes))
    assert page.stat().st_size < 300_000
    readable(page)


def test_a_timeline_has_rows_for_the_classes_that_occur_and_shows_one_beat_in_a_day():
    table = pd.DataFrame({"file": "a", "start": [0, 43_200], "end": [21_600, 43_200.5], "prediction": NAMES[-2:]})
    table.loc[2] = "a", 86_399, 86_400, NAMES[-2]
    ((strip,),) = (it.strips for it in timelines(table, None, Task(kind="class", classes=NAMES)).exhibits)
    usual, rare = ink(strip)[-2:]
    assert tuple(strip.rows[-2:]) == NAMES[-2:]
    assert (usual[: strips.WIDTH // 4].all(), usual[strips.WIDTH // 4 + 2 : -2].any()) == (True, False)
    assert np.flatnonzero(rare).tolist() == [strips.WIDTH // 2]
    assert (strip.clock.unit, strip.clock.ticks[2]) == ("Hours", ("10", 41.7))


def test_a_hypnogram_has_wake_on_top_and_no_line_through_unscored_time():
    table = pd.DataFrame({"file": "a", "start": [0, 30, 90], "end": [30, 60, 120], "prediction": ["W", "N3", "REM"]})
    (night,) = timelines(table, None, Task(kind="class", classes=("N1", "N2", "N3", "REM", "W"))).exhibits
    epochs = ink(night.strips[0])[:, strips.WIDTH // 8 :: strips.WIDTH // 4].T
    assert [np.array(night.strips[0].rows)[it].tolist() for it in epochs] == [["W"], ["N3"], [], ["REM"]]
    assert epochs[0, 0]


@pytest.mark.parametrize(
    ("low", "high", "sign", "text"),
    [
        (8e-8, 1, "", "0.000 to 1.000"),
        (2e-5, 3e-5, "", "0.00002 to 0.00003"),
        (5e-4, 0.088, "+", "+0.0005 to +0.088"),
        (-1e-17, 0.023, "+", "0.000 to +0.023"),
        (8.25, 1234.56, "", "8.250 to 1,234.6"),
    ],
)
def test_an_interval_has_the_places_that_matter(low, high, sign, text):
    assert interval({"low": low, "high": high}, sign) == text


@pytest.mark.parametrize(("metric", "gain"), [("mae", (-2, -3, 1)), ("dice", (2, -1, 3))])
def test_a_change_is_told_the_way_that_the_score_went(metric, gain):
    text = "rises from 3.000 to 5.000, by 2.000 (95% interval -1.000 to 3.000)"
    before, after = ({"test": {metric: {"value": it}}, "patients": 9} for it in (3, 5))
    measured = {"before": before, "after": after, "outcome": "no clear difference", "within_patient": False}
    measured["gain"] = {metric: dict(zip(("value", "low", "high"), gain, strict=True))}
    assert text in _gain({"metric": metric, "adaptation": {"measured": measured}, "unchecked": ""}).detail


def test_the_verdict_says_when_patients_rest_on_the_users_word(tone_run):
    stated = tone_run.results | {"data": tone_run.results["data"] | {"one_file_per_patient": True}}
    assert tone_run.results["data"]["one_file_per_patient"] is False
    assert ["Each file was stated" in findings(it)[0].detail for it in (tone_run.results, stated)] == [False, True]


def test_a_curve_keeps_its_corners_only():
    assert tables.corners([0, 0.5, 1, 1, 1]) == "0,100 50,0 100,0"


def test_a_confusion_matrix_is_shaded_by_the_true_class_and_numbers_long_names():
    ((headings, rows),) = tables.confusion([[3, 1], [0, 0]], NAMES[:2]).pieces()
    assert headings == ["1", "2"]
    assert rows == [(f"1. {NAMES[0]}", [("3", 0.75), ("1", 0.25)]), (f"2. {NAMES[1]}", [("0", 0), ("0", 0)])]


@pytest.mark.parametrize(("metric", "shades"), [("macro_f1", [0, 0.25, 1]), ("mae", [1, 0.75, 0])])
def test_a_studys_heat_map_has_the_scores_themselves_and_the_best_darkest(metric, shades):
    same = dict.fromkeys([*AXES, "class"], "") | dict.fromkeys(["deviation", "gain", "gain_deviation"])
    rows = [
        same | {"metric": metric, "method": name, "mean": mean} for name, mean in (("a", 0.5), ("b", 0.625), ("c", 1))
    ]
    ((_, matrix),) = Section({"scores": rows, "columns": ["method"]}, metric).heat_maps()
    ((headings, ((_, cells),)),) = matrix.pieces()
    assert (headings, cells) == (["a", "b", "c"], list(zip(["0.500", "0.625", "1.000"], shades, strict=True)))


def test_a_users_own_style_does_not_reach_a_plot_and_any_name_reaches_its_legend():
    def drawn():
        return plots.scatter([[(0, 0)], [(1, 1)]], ["_first", "$x$"])

    with matplotlib.rc_context({"figure.facecolor": "black", "savefig.bbox": "tight", "text.usetex": True}):
        styled = drawn()
    assert styled == drawn()
    assert re.findall(">([^<>]+)</text>", base64.b64decode(styled.partition(",")[2]).decode()) == ["_first", "$x$"]
