"""The console behind a proxy, the API's reference, and the HTML reports."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import httpx
import pytest
from playwright.sync_api import expect

from harness.browser import arm_rows, field, press, sticks_out
from harness.processes import ADMIN_KEY, KEYS, run, self_signed
from tests.support.logs import write_csv

PREFIX = "/tools/propense"


@pytest.fixture
def proxied(start_service, tmp_path):
    """A service, and the address of a proxy that ends TLS and takes a prefix off each path."""
    service, strays = start_service(**KEYS), []

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{PREFIX}/"):
                strays.append(self.path)
                return self.send_error(404)
            body = self.rfile.read(int(self.headers["content-length"] or 0))
            headers = {name: text for name, text in self.headers.items() if name.lower() != "host"}
            url = service.url + self.path.removeprefix(PREFIX)
            reply = upstream.request(self.command, url, content=body, headers=headers)
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(reply.content)

        do_GET = do_PUT = do_POST = do_PATCH = forward

    key, certificate = self_signed(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    with (
        httpx.Client(trust_env=False, timeout=60) as upstream,
        ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server,
    ):
        server.socket = tls.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=server.serve_forever).start()
        yield service, f"https://127.0.0.1:{server.server_port}{PREFIX}/"
        server.shutdown()
    assert not strays


def test_behind_a_tls_proxy_under_a_prefix(page, proxied):
    service, address = proxied
    page.goto(address)
    field(page, "Admin key").fill(ADMIN_KEY)
    press(page, "Continue")
    page.get_by_role("link", name="New experiment").click()
    field(page, "Name").fill("e")
    field(page, "Arms").fill("a\nb")
    press(page, "Create")
    expect(arm_rows(page)).to_have_count(2)
    press(page, "Preview")
    expect(page.get_by_role("columnheader", name="Chance", exact=True)).to_be_visible()
    assert service.get("e")["config"]["arms"] == ["a", "b"]
    expect(page.get_by_label("Code")).to_contain_text(f"'{address}choose'")

    page.get_by_role("link", name="Catalogues").click()
    field(page, "Name of the catalogue").fill("teas")
    field(page, "File").set_input_files({"name": "a.csv", "mimeType": "", "buffer": b"id\ngreen"})
    press(page, "Check the file")
    press(page, "Load 1 item")
    expect(page.get_by_role("button", name="Take off green")).to_be_visible()
    for link, awaited in (("Events", "No events yet"), ("Users", "Look up")):
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.get_by_text(awaited, exact=True)).to_be_visible()

    page.get_by_role("link", name="API").click()
    page.get_by_text("POST /choose", exact=True).click()
    expect(page.get_by_text(f"curl -X POST {address}choose -d").first).to_be_visible()
    page.get_by_role("link", name="Propense", exact=True).click()
    expect(page.get_by_role("link", name="e", exact=True)).to_be_visible()


def test_the_reference_needs_no_other_host(page, service):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{service.url}/docs")
    paths = service.http.get("/openapi.json").json()["paths"]
    expect(page.locator("details:not([id])")).to_have_count(sum(map(len, paths.values())))
    page.get_by_text("PUT /experiments/{name}", exact=True).click()
    page.get_by_role("link", name="Challenger").first.click()
    expect(page.get_by_text("Its weight in the mixture.").last).to_be_visible()
    assert not sticks_out(page)


def test_reports_fit_a_narrow_screen_and_no_legend_hides_a_line(page, tmp_path):
    random = Random(0)
    rows = [(random.choice("ab"), 0.5, int(random.random() < 0.3)) for _ in range(500)]
    write_csv(log := tmp_path / "log.csv", "arm,propensity,reward", rows)
    targets = "--policy", "logged", "--policy", "always:a"
    evaluated = run("evaluate-logs", log, *targets, "--html", tmp_path / "evaluation.html")
    assert f"{sum(row[2] for row in rows) / 500:.4g}" in evaluated.stdout, evaluated.stderr
    policies = [f"--policy=epsilon_greedy:epsilon={n / 20}" for n in range(12)]
    options = "--runs", 2, "--horizon", 50, "--html", tmp_path / "simulation.html"
    simulated = run("propense", "simulate", "--means", "0.1,0.5", *policies, *options)
    assert simulated.returncode == 0, simulated.stderr

    page.set_viewport_size({"width": 360, "height": 700})
    for report in ("evaluation", "simulation"):
        page.goto((tmp_path / f"{report}.html").as_uri())
        assert not sticks_out(page)
    expect(page.locator("tbody th")).to_have_count(12)
    expect(page.locator("svg").filter(has_text="epsilon")).to_have_count(0)
    lead, key = page.get_by_text("has the least regret"), page.get_by_label("Key")
    tops = [one.bounding_box()["y"] for one in (lead, key, page.locator("svg").first)]
    assert (tops, key.locator("li").count()) == (sorted(tops), 12)
    expect(lead.locator("..")).to_contain_text("cannot tell it from epsilon_greedy")
