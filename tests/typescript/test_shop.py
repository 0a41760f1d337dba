"""The example shop, on the packed client."""

import re
import shutil
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from harness.processes import ADMIN_KEY, BIN, environment, eventually
from tests.support.docs import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(app):
    folder = shutil.copytree(
        ROOT / "examples" / "shop", app / "shop", ignore=shutil.ignore_patterns("node_modules")
    )
    settings = environment(PORT="0", ADMIN_KEY=ADMIN_KEY)
    settings["PATH"] = f"{BIN}:{settings['PATH']}"
    with subprocess.Popen(
        ["node", "server.js"], cwd=folder, env=settings, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            site, url = (re.search(r"http\S+", server.stdout.readline())[0] for _ in "12")
            with httpx.Client(
                base_url=url, headers={"x-api-key": ADMIN_KEY}, trust_env=False
            ) as http:
                yield site, lambda name: http.get(f"/experiments/{name}").json()
        finally:
            server.terminate()


def test_a_visitor_fills_a_basket_scrolls_to_the_paywall_and_subscribes(page, shop):
    site, status = shop

    def earned(name):
        return sum(arm["reward_sum"] for arm in status(name)["arms"])

    def is_recommended():
        """The service's first answer may be too slow for the page, which then falls back."""
        page.goto(site)
        expect(page.get_by_role("listitem")).to_have_count(4)
        return status("shelf")["decisions"]

    eventually(is_recommended)
    page.reload()
    card = page.get_by_role("listitem").first
    title = card.get_by_role("heading").inner_text()
    card.get_by_role("button").click()
    page.reload()
    eventually(lambda: earned("shelf") == 1)
    page.reload()
    expect(page.get_by_role("listitem")).to_have_count(4)
    assert title not in page.locator("#shelf").inner_text()
    assert status("paywall")["decisions"] == 0

    page.get_by_label("Your user name").fill("user-17")
    eventually(lambda: status("paywall")["decisions"] == 1)
    page.get_by_role("button", name="Subscribe").click()
    expect(page.get_by_text("a second cup")).to_be_visible()
    eventually(lambda: earned("paywall") == 24)
