"""The manual's JavaScript, on a page of another origin."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.processes import KEYS, PUBLIC_KEY, eventually
from tests.support.docs import EXAMPLE, examples


@pytest.fixture
def site(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_click_that_leaves_the_page_is_rewarded(page, site, start_service, tmp_path):
    service = start_service(
        "--config", EXAMPLE, "--cors-origins", site, "--public-keys", PUBLIC_KEY, **KEYS
    )
    script = examples("docs/client.md", "js", service)[-1]
    decision = service.choose("headline")
    (tmp_path / "story.html").write_text("The story")
    (tmp_path / "front.html").write_text(
        f'<a href="story.html" data-decision="{decision["decision_id"]}">Read</a>'
        f"<script>{script.replace('PUBLIC_KEY', PUBLIC_KEY)}</script>"
    )
    page.goto(f"{site}/front.html")
    page.get_by_role("link").click()
    page.wait_for_url("**/story.html")
    eventually(lambda: service.arms("headline")[decision["arm"]]["reward_sum"] == 1)
