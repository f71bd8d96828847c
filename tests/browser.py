"""Pages as headless Chromium shows them: on a phone, on paper and without colour."""

import os
import shutil
from pathlib import Path

import pytest

BROWSERS = ("chromium-headless-shell", "google-chrome", "chromium", "chromium-browser")
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Widths in CSS pixels: a small phone, and A4 inside its margins. The smallest letters are 7.5 and 6 points.
MEDIA = {"screen": (360, 10), "print": (688, 8)}
FAULTS = Path(__file__).with_name("page_faults.js").read_text()


def installed():
    return next(filter(None, map(shutil.which, BROWSERS)), None)


@pytest.fixture(scope="session")
def browser():
    """A function that gives the session's one tab. It skips only when called, so a test's other checks still run."""
    from playwright.sync_api import sync_playwright

    found, started = installed(), []

    def tab():
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs one of {', '.join(BROWSERS)} on PATH")
        if not started:
            started.append(playwright := sync_playwright().start())
            started.append(playwright.chromium.launch(executable_path=found, args=OFFLINE).new_page())
        return started[1]

    yield tab
    if started:
        started[0].stop()


@pytest.fixture
def readable(browser):
    """Asserts that pages have no fault. It comes last in a test that has written them anyway."""

    def check(*paths):
        for path in paths:
            assert not (found := faults(browser(), path)), f"{path}: {found}"

    return check


def faults(tab, path):
    found, address = [], path.as_uri()
    listeners = {
        "console": lambda message: found.append(f"console: {message.text}"),
        "pageerror": lambda error: found.append(f"console: {error}"),
        "request": lambda it: it.url == address or it.url.startswith("data:") or found.append(f"request: {it.url}"),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(address)
    for media, (width, smallest) in MEDIA.items():
        tab.emulate_media(media=media)
        tab.set_viewport_size({"width": width, "height": 800})
        found += [f"{media}: {it}" for it in tab.evaluate(FAULTS, smallest)]
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    return found
