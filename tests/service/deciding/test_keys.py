"""Named keys: their roles, their experiments, and their replacement."""

import re

import httpx
import pytest

from harness.models import random_model
from harness.processes import ADMIN_KEY, KEYS, Service, eventually, keys_file, run
from propense.domain.errors import SetupError
from propense.processes.keys import KeySources
from propense_policies.trained.model import dump_model

pytestmark = pytest.mark.slow
ROLES = ("public", "decide", "read", "admin")
NAMED = {role: (f"0123456789-any-{role}", role) for role in ROLES}
NAMED |= {f"own-{role}": (f"0123456789-own-{role}", role, ["own", "own-*"]) for role in ROLES}
OPEN = {"/healthz", "/readyz", "/metrics"}
FOREIGN = [
    ("POST", "/ofrep/v1/evaluate/flags/{name}", "public"),
    ("POST", "/ofrep/v1/evaluate/flags", "public"),
    *(
        (method, f"/loops/{{name}}/personalizer{version}/{path}", role)
        for version in ("", "/v1.0", "/v1.1-preview.3")
        for method, path, role in [
            *(("POST", f"{slots}rank", "decide") for slots in ("", "multislot/")),
            *(
                ("POST", f"{slots}events/e/{verb}", "decide")
                for slots in ("", "multislot/")
                for verb in ("reward", "activate")
            ),
            *(("GET", f"configurations/{what}", "read") for what in ("service", "policy")),
            *(("PUT", f"configurations/{what}", "admin") for what in ("service", "policy")),
            ("DELETE", "configurations/policy", "admin"),
        ]
    ),
]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    running = Service(folder, "--keys-file", keys_file(folder / "keys.toml", NAMED), **KEYS)
    running.http.put("/models/secret", content=dump_model(random_model(3))).raise_for_status()
    for name in ("own", "secret"):
        running.put(name, arms=["a"], policy={"type": "linucb"})
        running.choose(name, key="e")
    with httpx.Client(base_url=running.url, trust_env=False) as anonymous:
        running.anonymous = anonymous
        yield running
    assert (running.get("secret")["version"], running.get("secret")["decisions"]) == (1, 1)
    running.stop()
    assert "0123456789" not in running.output.read_text()


def call(service, holder, method, path, **options):
    headers = {"x-api-key": NAMED[holder][0]} if holder else {}
    return service.anonymous.request(method, path, headers=headers, **options)


def every_route(service):
    """Each route's method, path and role, but for those that need no key."""
    for path, operations in service.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items() if path not in OPEN else ():
            manages = "read" if method == "get" or path == "/preview" else "admin"
            manages = "admin" if "{unit}" in path else manages
            path = path.replace("{unit}", "{name}").replace("{id}", "item")
            decides = "deciding" in operation["tags"] and manages != "read"
            yield (
                method.upper(),
                path,
                ("decide" if "merge" in path else "public") if decides else manages,
            )
    yield from FOREIGN


def about(name, path):
    if path == "/units/merge":
        return {"unit": "u", "also": "v"}
    body = {"experiment": name, "key": "e"}
    return {"requests": [body]} if path.endswith("/batch") else body


def test_every_route_needs_a_key_and_its_role(guarded):
    routes = list(every_route(guarded))
    assert len(routes) > len(FOREIGN) + 15
    for method, template, role in routes:
        path, body = template.format(name="secret"), about("secret", template)
        for bare in {path, path.removeprefix("/loops/secret")}:
            assert call(guarded, None, method, bare, json=body).status_code == 401, bare
            for wrong in {"public", "decide", "read"} - {role, "decide" * (role == "public")}:
                assert call(guarded, wrong, method, bare, json=body).status_code == 403, bare
        elsewhere, body = template.format(name="absent"), about("absent", template)
        if template != "/ofrep/v1/evaluate/flags":  # which would decide for `secret`
            assert call(guarded, role, method, elsewhere, json=body).status_code not in (401, 403)
            guarded.http.delete("/experiments/absent")


def test_a_limited_key_learns_nothing_of_other_experiments_through_any_route(guarded):
    for method, template, role in every_route(guarded):
        if template == "/events":  # It names no experiment; see events/test_crediting.py.
            continue
        for holder in {f"own-{role}", "own-admin"}:
            present, absent = (
                call(
                    guarded, holder, method, template.format(name=name), json=about(name, template)
                )
                for name in ("secret", "absent")
            )
            assert "secret" not in present.text.replace('"key":"secret"', ""), template
            if template in (
                "/experiments",
                "/models",
                "/catalogues",
                "/audit",
                "/key",
                "/ofrep/v1/evaluate/flags",
            ):
                assert present.status_code == 200
                continue
            assert present.text.replace("secret", "absent") == absent.text, template
            refusal = present.json().get("results", [{}])[0].get("error", {})
            assert refusal.get("status", present.status_code) == 403, template


def test_a_decisions_id_is_no_way_round(guarded):
    body = {"decision_id": guarded.choose("secret", key="e")["decision_id"]}
    for path in ("/reward", "/activate"):
        for more in ({}, {"experiment": "own"}):
            assert call(guarded, "own-decide", "POST", path, json=body | more).status_code == 403
    own = call(guarded, "own-decide", "POST", "/choose", json={"experiment": "own"}).json()
    body = {"decision_id": own["decision_id"]}
    assert call(guarded, "own-decide", "POST", "/reward", json=body).status_code == 200


def test_the_metrics_name_only_the_experiments_that_a_key_may_read(guarded):
    def named(holder):
        text = call(guarded, holder, "GET", "/metrics").text
        return set(re.findall(r'experiment="(own|secret|)"', text))

    assert named(None) == named("own-decide") == named("decide") == {""}
    assert named("own-read") == {"", "own"}
    assert named("read") >= {"own", "secret"}


def test_a_limited_key_keeps_to_its_own_models(guarded):
    def status(method, path, **options):
        return call(guarded, "own-admin", method, path, **options).status_code

    def serving(model):
        return {"policy": {"type": "model", "name": model}}

    for model in ("secret", "absent"):
        assert status("PUT", "/experiments/own-2", json=serving(model)) == 403
    guarded.put("own-2", **serving("secret"))
    assert status("PATCH", "/experiments/own-2", json={"floor": 0.2}) == 200
    file = dump_model(random_model(3))
    assert status("PUT", "/models/own-1", content=file) == 201
    guarded.put("borrower", **serving("own-1"))
    assert status("PUT", "/models/own-1", content=file) == status("DELETE", "/models/own-1") == 403
    for name in ("borrower", "own-2"):
        guarded.http.delete(f"/experiments/{name}")


def test_keys_are_replaced_without_a_restart(start_service, tmp_path):
    old, new = ("old-0123456789abcdef", "read"), ("new-0123456789abcdef", "read")
    file = keys_file(tmp_path / "keys.toml", {"app": old})
    service = start_service("--keys-file", file)
    workers = service.children("worker")

    def accepted():
        replies = (service.http.get("/models", headers={"x-api-key": k}) for k, _ in (old, new))
        return [reply.status_code == 200 for reply in replies]

    assert accepted() == [True, False]
    keys_file(file, {"app": old, "next": new})
    eventually(lambda: accepted() == [True, True])
    file.write_text("")
    eventually(lambda: "the keys stay as they were" in service.output.read_text())
    assert (accepted(), service.http.get("/models").status_code) == ([True, True], 401)
    keys_file(file, {"next": new})
    eventually(lambda: accepted() == [False, True])
    assert service.children("worker") == workers


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "keys: Field required"),
        ("[keys.a\n", "cannot be read as UTF-8 TOML"),
        ('[keys.a]\nkey = "hush-0123456789abcdef"', "keys.a.role"),
        ('[keys.a]\nkey = "hush-0123456789abcdef"\nrole = "owner"', "'decide', 'read' or 'admin'"),
        ('[keys.a]\nkey = "hush-0123456789abcdef"\nrole = "read"\nper_day = 5', "only a public"),
        ('[keys.a]\nkey = "hush"\nrole = "read"', "at least 16"),
        (f'[keys.a]\nkey = "{ADMIN_KEY}"\nrole = "read"', "same key as --admin-keys"),
        *(
            (f'[keys.a]\nkey = "hush-0123456789abcdef"\nrole = "read"\n{line}', "keys.a.experiment")
            for line in (
                'experiment = ["a"]',
                'experiments = "a"',
                "experiments = []",
                'experiments = ["a, b"]',
            )
        ),
    ],
)
def test_a_faulty_file_is_refused_without_showing_a_key(tmp_path, text, cause):
    (file := tmp_path / "keys.toml").write_text(text)
    with pytest.raises(SetupError, match=cause) as refusal:
        KeySources({"admin": [ADMIN_KEY]}, str(file)).read()
    assert not re.search("hush|0123456789", str(refusal.value))


def test_the_service_does_not_start_without_its_keys_file(tmp_path):
    result = run("propense", "serve", "--port", 0, "--data-dir", tmp_path, "--keys-file", "absent")
    assert (result.returncode, "absent: cannot be read" in result.stderr) == (1, True)


def test_a_limited_key_sees_only_its_own_events_arrive(guarded):
    guarded.put("own-3", arms=["a"], reward_events={"shared": 1})
    for holder, name in (("decide", "shared"), ("decide", "hush"), ("own-decide", "mine")):
        call(guarded, holder, "POST", "/events", json={"events": [{"unit": "u", "name": name}]})

    def seen(holder):
        return {
            one["name"]: one["received"]
            for one in call(guarded, holder, "GET", "/events").json()["events"]
        }

    assert seen("own-read") == {"shared": 1, "mine": 1}
    assert seen("read") == {"shared": 1, "mine": 1, "hush": 1}
