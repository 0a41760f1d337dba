"""Personalizer's, OpenFeature's and Segment's own clients, unmodified, against the service."""

import json
import os
import subprocess
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness.processes import (
    ADMIN_KEY,
    DECIDE_KEY,
    KEYS,
    Service,
    environment,
    eventually,
    keys_file,
)
from tests.support.events import earned

HERE = Path(__file__).parent
INSTALLED = HERE.parents[1] / ".tools" / "other-clients"
PYTHON, NODE = [INSTALLED / "bin" / "python", HERE / "apps.py"], ["node", HERE / "apps.js"]
LOOP_KEYS = {loop: f"key-for-the-loop-{loop}" for loop in ("npm-1", "npm-2", "npm-3")}
MOST_VISITS, LAST = 3000, 100

pytestmark = pytest.mark.skipif(
    not (INSTALLED / "node_modules").is_dir() and "REQUIRE_OTHER_CLIENTS" not in os.environ,
    reason="run scripts/install-other-clients for Personalizer's and OpenFeature's clients",
)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other-clients")
    keys = {loop: (key, "admin", [loop]) for loop, key in LOOP_KEYS.items()}
    running = Service(folder, "--keys-file", keys_file(folder / "keys.toml", keys), **KEYS)
    yield running
    running.stop()


def assert_traffic_moves_to_the_best(command, *arguments):
    """No one action is best for over half of the visits, so 85 in 100 needs the context."""
    settings = environment(NODE_PATH=str(INSTALLED / "node_modules"), no_proxy="*", NO_PROXY="*")
    recent = deque(maxlen=LAST)
    with subprocess.Popen(
        [*command, *arguments, str(MOST_VISITS)], stdout=subprocess.PIPE, env=settings
    ) as app:
        for line in app.stdout:
            recent.append(json.loads(line))
            if sum(recent) >= 85:
                app.kill()
    assert sum(recent) >= 85, f"it ended with status {app.returncode}"


@pytest.mark.parametrize(
    ("command", "client", "loop"),
    [
        pytest.param(
            PYTHON, "first_version", "python-1", id="azure-cognitiveservices-personalizer"
        ),
        pytest.param(PYTHON, "preview", "python-2", id="azure-ai-personalizer"),
        pytest.param(NODE, "first_version", "npm-1", id="@azure/cognitiveservices-personalizer"),
        pytest.param(NODE, "preview", "npm-2", id="@azure-rest/ai-personalizer"),
    ],
)
def test_personalizers_clients(guarded, command, client, loop):
    configuration = f"/loops/{loop}/personalizer/v1.0/configurations/service"
    guarded.http.put(configuration, json={}).raise_for_status()
    # The npm clients cannot take a path in their endpoint, so their key picks the loop.
    endpoint = guarded.url if loop in LOOP_KEYS else f"{guarded.url}/loops/{loop}"
    assert_traffic_moves_to_the_best(command, client, endpoint, LOOP_KEYS.get(loop, ADMIN_KEY))
    report = guarded.get(loop)
    assert (report["config"]["policy"]["type"], report["trouble"]) == ("auto", [])


def test_the_first_npm_clients_retries_count_once_under_sum(guarded):
    class LosesEveryOtherReply(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            reply = guarded.http.post(self.path, content=body, headers=self.headers.items())
            paths.append(self.path)
            self.send_response(reply.status_code if len(paths) % 2 else 502)
            self.end_headers()
            self.wfile.write(reply.content)

    paths, configuration = [], "/loops/npm-3/personalizer/v1.0/configurations/service"
    guarded.http.put(configuration, json={"rewardAggregation": "sum"}).raise_for_status()
    settings = environment(NODE_PATH=str(INSTALLED / "node_modules"), no_proxy="*", NO_PROXY="*")
    with ThreadingHTTPServer(("127.0.0.1", 0), LosesEveryOtherReply) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}"
        subprocess.run([*NODE, "reward_twice", url, LOOP_KEYS["npm-3"]], env=settings, check=True)
        proxy.shutdown()
    assert (len(paths), earned(guarded, "npm-3")) == (5, 2)


def test_openfeatures_provider(guarded):
    guarded.put("drinks", arms=["water", "tea", "cola", "lemonade"], policy={"type": "auto"})
    guarded.put("typed-bool", arms=[{"id": "on", "features": {"value": True}}])
    guarded.put("typed-float", arms=[{"id": "whole", "features": {"value": 1.0}}])
    assert_traffic_moves_to_the_best(PYTHON, "open_feature", guarded.url, ADMIN_KEY)


@pytest.mark.parametrize("command", [PYTHON, NODE], ids=["python", "node"])
def test_segment_s_clients(guarded, command):
    name = f"segment-{Path(command[1]).suffix[1:]}"
    events = {"reward_events": {"Order Completed": 1}, "reward_range": [0, 100]}
    guarded.put(name, arms=["a"], **events)
    guarded.choose(name, unit=f"{name}-before")
    script = Path(command[1]).with_stem("segment_app")
    settings = environment(NODE_PATH=str(INSTALLED / "node_modules"), no_proxy="*", NO_PROXY="*")
    subprocess.run([command[0], script, guarded.url, DECIDE_KEY, name], env=settings, check=True)
    eventually(lambda: guarded.arms(name)["a"]["reward_sum"] == 39.5)
    person = guarded.http.get(f"/units/{name}").json()
    assert (len(person["ids"]), [one["item"] for one in person["events"]]) == (3, ["sku-4"])
