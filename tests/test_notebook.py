"""How results show at a prompt and in a notebook."""

from bs4 import BeautifulSoup
from helpers import tone_cohort

import fewlabel as fl

MARKUP = '<img src=x onerror="alert(1)">'


def shown(result):
    return BeautifulSoup(result._repr_html_(), "html.parser")


def test_a_run_shows_its_verdict_and_holds_its_report_in_a_frame(tone_run, tmp_path):
    page = shown(tone_run)
    assert tone_run.verdict in repr(tone_run)
    assert all(it.headline in page.text for it in tone_run.opening)
    assert (page.iframe["srcdoc"], page.iframe["sandbox"]) == (tone_run.report.read_text(), [])

    absent = fl.Run(tmp_path / MARKUP)
    assert shown(absent).text == repr(absent) == f"Run in {absent.folder}, unfinished"


def test_results_show_their_facts_as_text_and_name_no_patient(tone_run):
    cohort, encoder = tone_cohort(0, people="secret", channels=[MARKUP, "b"]), fl.load_encoder(tone_run.folder)
    for result, fact in (
        (cohort, MARKUP),
        (cohort, "20 known"),
        (tone_run.model, "one of 3 labels (high, low, mid)"),
        (encoder, "compact, with 256 features"),
        (fl.embed(encoder, tone_cohort(0, people="secret")), "60 items of 256 features"),
    ):
        for text in (repr(result), shown(result).text):
            assert fact in text
            assert "secret" not in text
