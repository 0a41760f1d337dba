"""The client and other people's, in Chromium, on another origin than the service's."""

import os
import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.processes import KEYS, PUBLIC_KEY, Service, eventually, free_port
from tests.support.docs import examples
from tests.support.events import SHOP, counted, earned, someone
from tests.support.typescript import bundled

pytestmark = pytest.mark.slow
EXPORTS = """
import { OFREPWebProvider } from "@openfeature/ofrep-web-provider";
import { OpenFeature } from "@openfeature/web-sdk";
import { Propense } from "propense";
import { PropenseWebProvider } from "propense/openfeature";
Object.assign(window, { OFREPWebProvider, OpenFeature, Propense, PropenseWebProvider });
"""
PAGE = """<!doctype html><script type="module" src="client.js"></script>
<a href="elsewhere.html">Buy</a><div style="height: 300vh"></div><p id="low">An offer</p>"""


@pytest.fixture(scope="module")
def shop(app, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "client.js").write_bytes(bundled(app, EXPORTS))
    (folder / "index.html").write_text(PAGE)
    (folder / "elsewhere.html").write_text("<!doctype html>Thank you")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        site = f"http://127.0.0.1:{server.server_port}"
        service = Service(folder, "--cors-origins", site, PROPENSE_PUBLIC_KEYS=PUBLIC_KEY, **KEYS)
        service.site, service.folder = site, folder
        yield service
        service.stop()
        server.shutdown()


def open_shop(page, shop, **options):
    page.goto(shop.site)
    options = {"url": shop.url, "key": PUBLIC_KEY, "deadlineMs": 30_000} | options
    page.evaluate("(options) => void (window.propense = new Propense(options))", options)


def test_a_browser_keeps_its_id_until_a_logout(page, shop):
    shop.put("sticky", arms=["a", "b"], sticky_s=600)
    sources = []
    for step in ("", "", "propense.reset(),"):
        open_shop(page, shop)
        sources.append(page.evaluate(f"{step} propense.choose('sticky')")["source"])
    assert sources == ["drawn", "repeat", "drawn"]
    page.evaluate("void (Storage.prototype.getItem = () => { throw new Error('blocked') })")
    assert page.evaluate("propense.anonymousId") == page.evaluate("propense.anonymousId")


def test_a_deferred_decision_counts_once_it_is_in_view(page, shop):
    shop.put("offer", arms=["a"])
    open_shop(page, shop)
    page.evaluate(
        """async () => {
          propense.activateOnView(await propense.choose("offer", { deferred: true }), low);
          await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
          await propense.choose("offer", { deferred: true });
        }"""
    )
    assert shop.get("offer")["decisions"] == 0
    page.locator("#low").scroll_into_view_if_needed()
    eventually(lambda: shop.get("offer")["decisions"] == 1)


@pytest.mark.parametrize("ending", ["link", "close"])
def test_a_click_counts_though_the_page_goes_at_once(page, shop, ending):
    shop.put(ending, **SHOP)
    open_shop(page, shop)
    page.evaluate(
        """async (name) => {
          const choice = await propense.choose(name);
          window.setTimeout = () => 1; // Only the page's end can then send the event.
          document.querySelector("a").onclick = () => {
            propense.reward(choice);
            propense.track("purchase");
            return name === "link";
          };
        }""",
        ending,
    )
    [worker] = shop.children("worker")
    os.kill(worker, signal.SIGSTOP)  # No reply can come while the page is there.
    try:
        page.get_by_role("link").click()
        if ending == "link":
            page.wait_for_url("**/elsewhere.html")
        page.close()
    finally:
        os.kill(worker, signal.SIGCONT)
    counted(shop, ending, matched=1)
    eventually(lambda: earned(shop, ending) == 2)


def test_a_service_that_hangs_or_is_down_or_refuses_gives_the_fallback(page, shop):
    def reason(fields="", **options):
        open_shop(page, shop, **options)
        choosing = f"propense.choose('up', {{ fallback: 'safe', {fields} }})"
        return page.evaluate(f"{choosing}.then((choice) => [choice.arm, choice.error?.reason])")

    shop.put("up", arms=["a"])
    assert reason() == ["a", None]
    assert reason("arms: ['free']") == ["safe", "forbidden"]
    assert reason(key=KEYS["PROPENSE_DECIDE_KEYS"]) == ["safe", "unauthorized"]
    assert reason(url=f"http://127.0.0.1:{free_port()}") == ["safe", "unreachable"]
    [worker] = shop.children("worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        assert reason(deadlineMs=50) == ["safe", "timeout"]
    finally:
        os.kill(worker, signal.SIGCONT)


def test_our_openfeature_provider_counts_what_is_evaluated_and_tracks(page, shop):
    for name in ("used", "unused"):
        shop.put(name, **SHOP)
    open_shop(page, shop)
    arm = page.evaluate(
        """async () => {
          await OpenFeature.setProviderAndWait(new PropenseWebProvider(propense));
          const flags = OpenFeature.getClient();
          flags.getStringValue("used", "none");
          flags.track("purchase");
          return flags.getStringValue("used", "none");
        }"""
    )
    counted(shop, "used", matched=1)
    assert (shop.arms("used")[arm]["reward_sum"], shop.get("unused")["decisions"]) == (1, 0)


def test_the_recipe_for_the_stock_provider_works_on_a_return_visit(app, page, shop):
    [recipe] = [one for one in examples("docs/openfeature.md", "js", shop) if "OFREPWeb" in one]
    recipe = recipe.replace("PUBLIC_KEY", PUBLIC_KEY).replace("user-17", unit := someone())
    (shop.folder / "recipe.js").write_bytes(bundled(app, recipe))
    for visit, arm in enumerate(("first", "second"), 1):
        # A cached flag would now have an arm that is no longer there.
        shop.put("headline", arms=[arm])
        page.goto(shop.site)
        page.evaluate("import('./recipe.js')")
        eventually(lambda visit=visit: shop.get("headline")["decisions"] == visit)
        shop.http.post("/reward", json={"experiment": "headline", "unit": unit}).raise_for_status()
        assert (page.title(), shop.arms("headline")[arm]["reward_sum"]) == (arm, 1)
