"""Fixtures of Chromium, for the tests of the console and of the TypeScript client."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)

LOCAL = re.compile(r"https?://127\.0\.0\.1:|file:")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("this test needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """It keeps the `questions` that it is asked, and says yes while it `agrees`.

    An alert, an error or a call to another host fails the test.
    """
    faults = []

    def answer(dialog):
        if dialog.type not in ("confirm", "beforeunload"):
            faults.append(dialog.message)
        page.questions.append(dialog.message)
        dialog.accept() if page.agrees else dialog.dismiss()

    with browser.new_context(ignore_https_errors=True, timezone_id="UTC") as context:
        page = context.new_page()
        page.questions, page.agrees = [], True
        page.on("dialog", answer)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page.on("request", lambda sent: LOCAL.match(sent.url) or faults.append(sent.url))
        yield page
    assert not faults
