import json
import logging

import httpx
import pytest

from harness.processes import ADMIN_KEY, DECIDE_KEY, Service, run
from propense.processes.json_logging import _JsonLines

pytestmark = pytest.mark.slow
OLDER_KEY = "older-0123456789abcdef"
SITE = "https://news.example"
BODY = {"experiment": "e", "context": {"email": "private@news.example"}}
ADMIN_CALLS = [
    ("GET", "/experiments"),
    ("GET", "/experiments/e"),
    ("PUT", "/experiments/e"),
    ("DELETE", "/experiments/e"),
    ("PUT", "/models/m"),
    ("GET", "/models"),
    ("DELETE", "/models/m"),
]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    keys = {"PROPENSE_ADMIN_KEYS": ADMIN_KEY, "PROPENSE_DECIDE_KEYS": f"{OLDER_KEY}, {DECIDE_KEY}"}
    running = Service(tmp_path_factory.mktemp("guarded"), "--cors-origins", SITE, **keys)
    running.put("e", arms=["a"])
    with httpx.Client(base_url=running.url, trust_env=False) as anonymous:
        yield anonymous
    assert running.get("e")["version"] == 1
    running.stop()
    assert not any(
        secret in running.output.read_text() for secret in (ADMIN_KEY, DECIDE_KEY, "private@")
    )


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    "headers", [bearer(DECIDE_KEY), bearer(ADMIN_KEY), {"x-api-key": OLDER_KEY}]
)
def test_either_role_may_decide(guarded, headers):
    decision = guarded.post("/choose", json=BODY, headers=headers).json()
    body = {"decision_id": decision["decision_id"]}
    assert guarded.post("/reward", json=body, headers=headers).status_code == 200


@pytest.mark.parametrize("headers", [{}, bearer(DECIDE_KEY[:-1]), {"x-api-key": "é".encode()}])
def test_without_a_valid_key_only_the_probes_answer(guarded, headers):
    for method, path in [("POST", "/choose"), ("POST", "/reward"), *ADMIN_CALLS]:
        reply = guarded.request(method, path, json=BODY, headers=headers)
        assert (reply.status_code, reply.json()["error"]["code"]) == (401, "unauthorized")
    for path in ("/healthz", "/readyz", "/metrics", "/openapi.json"):
        assert guarded.get(path, headers=headers).status_code == 200


@pytest.mark.parametrize(("method", "path"), ADMIN_CALLS)
def test_a_decide_key_cannot_manage(guarded, method, path):
    assert guarded.request(method, path, json={}, headers=bearer(DECIDE_KEY)).status_code == 403


def test_cors_is_for_named_origins_and_deciding_only(guarded):
    def allowed(method, path, origin):
        reply = guarded.request(method, path, json=BODY, headers={"origin": origin})
        return reply.status_code, reply.headers.get("access-control-allow-origin")

    assert allowed("OPTIONS", "/reward", SITE) == (204, SITE)
    assert allowed("POST", "/reward", SITE) == (401, SITE)
    assert allowed("OPTIONS", "/reward", f"{SITE}.evil.example")[1] is None
    assert allowed("OPTIONS", "/experiments/e", SITE)[1] is None


@pytest.mark.parametrize("path", ["/choose", "/events", "/personalizer/v1.0/rank"])
def test_a_listed_origin_may_send_the_headers_of_any_client_or_tracer(guarded, path):
    wanted = "content-type,traceparent,x-ms-client-request-id,x-ms-useragent"
    asking = {"origin": SITE, "access-control-request-headers": wanted}
    assert guarded.options(path, headers=asking).headers["access-control-allow-headers"] == wanted


OTHER_SITES = pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://evil.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "http://rebound.example", "host": "rebound.example"},
    ],
)


@OTHER_SITES
def test_without_keys_another_site_cannot_decide_or_reward(service, name, headers):
    service.put(name, arms=["a"])
    service.choose(name, key="k")
    body = json.dumps({"experiment": name, "key": "k"})
    paths = ["/choose", "/reward", "/activate", "/choose/batch", "/reward/batch"]
    paths += [f"/ofrep/v1/evaluate/flags/{name}", f"/loops/{name}/personalizer/v1.0/rank"]
    for path in paths:
        sent = headers | {"content-type": "text/plain"}
        assert service.http.post(path, content=body, headers=sent).status_code == 403
    assert (service.get(name)["decisions"], service.get(name)["rewards"]) == (1, 0)
    for allowed in ({"origin": service.url}, {"host": "propense.internal"}):
        assert service.http.post("/choose", content=body, headers=allowed).status_code == 200


def test_without_keys_a_listed_site_may_decide_however_large_its_request(start_service):
    service = start_service("--cors-origins", SITE)
    service.put("e", arms=["a"])
    for padding in (0, 200_000):
        body = json.dumps(BODY) + " " * padding
        reply = service.http.post("/choose", content=body, headers={"origin": SITE})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, SITE)
    assert service.http.delete("/experiments/e", headers={"origin": SITE}).status_code == 403


@OTHER_SITES
def test_without_keys_another_site_cannot_manage(service, name, headers):
    for path in (f"/experiments/{name}", f"/models/{name}"):
        assert service.http.put(path, json={}, headers=headers).status_code == 403
    own = service.http.put(f"/experiments/{name}", json={}, headers={"origin": service.url})
    assert own.status_code == 201


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--host", "0.0.0.0"], "--allow-no-keys"),
        (["--admin-keys", "short"], "at least 16"),
        (["--trusted-proxies", "nginx"], "such as 10.0.0.0/8"),
        (["--cors-origins", "*"], "name each one"),
        (["--wait-replicas", "1"], "--redis-url"),
        (["--wait-replicas", "all"], "expected auto, or a number"),
        (["--max-memory", "lots"], "such as 512mb"),
        (["--max-memory", "512"], "with its unit"),
        (["--max-memory", "1gb", "--redis-url", "redis://127.0.0.1:1"], "the private Redis"),
    ],
)
def test_unsafe_settings_are_refused(tmp_path, options, named):
    result = run("propense", "serve", "--port", 0, "--data-dir", tmp_path, *options)
    assert (result.returncode, named in result.stderr) == (1, True)


def test_a_logged_exception_leaves_out_its_text():
    error = ValueError("private@news.example")
    record = logging.LogRecord("x", logging.ERROR, "", 1, "failed", (), (ValueError, error, None))
    line = _JsonLines().format(record)
    assert (json.loads(line)["exception"], "private" in line) == ("ValueError", False)
