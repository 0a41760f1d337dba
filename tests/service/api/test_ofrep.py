"""OpenFeature's remote evaluation protocol, on the wire."""

import pytest

from harness.traffic import wait_for_rows

FLAGS = "/ofrep/v1/evaluate/flags"
SITE = "https://news.example"


def evaluate(service, flag, **context):
    return service.http.post(f"{FLAGS}/{flag}", json={"context": context})


def test_a_flag_is_a_decision_for_a_unit(service, name):
    arms = [{"id": "wide", "features": {"value": {"columns": 3}}}]
    service.put(name, arms=arms, sticky_s=60, reward_window_s=2)
    first, second = (evaluate(service, name, targetingKey="u", plan="pro").json() for _ in "12")
    told = first.pop("metadata")
    assert first == {"key": name, "value": {"columns": 3}, "variant": "wide", "reason": "SPLIT"}
    assert (told["propensity"], second["metadata"]["source"]) == (1, "repeat")
    assert service.reward(told).json() == {"status": "recorded"}
    row = wait_for_rows(service.logs, name, 2)[0]
    assert (row["unit"], row["context"], row["reward"]) == ("u", '{"plan":"pro"}', 1)


def test_further_fields_travel_in_the_context(service, name):
    service.put(name, arms=["a", "b"], mode="shadow")
    flag = evaluate(service, name, propense={"baseline": "b", "key": "k"}).json()
    assert (flag["value"], flag["reason"]) == ("b", "STATIC")
    assert service.http.post("/reward", json={"experiment": name, "key": "k"}).status_code == 200


@pytest.mark.parametrize(
    ("flag", "body", "status", "code"),
    [
        ("absent", b"{}", 404, "FLAG_NOT_FOUND"),
        ("no name", b"{}", 404, "FLAG_NOT_FOUND"),
        (None, b"{", 400, "PARSE_ERROR"),
        (None, b"[]", 400, "PARSE_ERROR"),
        (None, b'{"context": {}}', 400, "TARGETING_KEY_MISSING"),
        (None, b'{"context": []}', 400, "INVALID_CONTEXT"),
        (None, b'{"context": {"targetingKey": 7.5}}', 400, "INVALID_CONTEXT"),
        (None, b'{"context": {"targetingKey": "u", "x": NaN}}', 400, "INVALID_CONTEXT"),
        (None, b'{"context": {"propense": {"experiment": "other"}}}', 400, "INVALID_CONTEXT"),
    ],
)
def test_failures_are_in_the_protocols_words(service, name, flag, body, status, code):
    service.put(name, arms=["a"], sticky_s=60)
    reply = service.http.post(f"{FLAGS}/{flag or name}", content=body)
    failure = reply.json()
    assert (reply.status_code, failure["errorCode"], failure["key"]) == (status, code, flag or name)
    assert failure["errorDetails"]


def test_a_bulk_evaluation_is_no_impression(start_service):
    service = start_service("--cors-origins", SITE)
    for name in ("shown", "unshown", "deleted"):
        service.put(name, arms=["a", "b"])
    service.http.delete("/experiments/deleted")
    service.put("needs-arms")
    service.put("shadow", arms=["a"], mode="shadow")

    def bulk(unit, attributes="ab", **headers):
        body = {"context": {"targetingKey": unit, **dict.fromkeys(attributes, 1)}}
        return service.http.post(FLAGS, json=body, headers={"origin": SITE, **headers})

    reply = bulk("u")
    flags = {flag["key"]: flag for flag in reply.json()["flags"]}
    assert list(flags) == ["shadow", "shown", "unshown"]
    assert flags["shadow"]["errorCode"] == "INVALID_CONTEXT"
    assert "etag" in reply.headers["access-control-expose-headers"]
    assert service.http.options(FLAGS, headers={"origin": SITE}).status_code == 204

    service.activate(flags["shown"]["metadata"]).raise_for_status()
    known = {"if-none-match": reply.headers["etag"]}
    assert [bulk("u", "ba", **known).status_code, bulk("other", **known).status_code] == [304, 200]
    pulls = {n: sum(arm["pulls"] for arm in service.get(n)["arms"]) for n in ("shown", "unshown")}
    assert pulls == {"shown": 1, "unshown": 0}
    service.http.patch("/experiments/shown", json={"blocked": [flags["shown"]["variant"]]})
    assert bulk("u", **known).status_code == 200


@pytest.mark.parametrize("holdout", [None, {"share": 1}])
def test_a_reward_by_unit_counts_for_the_sticky_arm_that_a_provider_shows_from_its_cache(
    service, name, holdout
):
    service.put(name, arms=["a", "b"], sticky_s=600, holdout=holdout)

    def fetched(unit, visit):
        context = {"targetingKey": unit, "propense": {"key": f"{unit} {visit}"}}
        flags = service.http.post(FLAGS, json={"context": context}).json()["flags"]
        return next(flag for flag in flags if flag["key"] == name)

    shown = fetched("saw", 1)
    service.activate(shown["metadata"]).raise_for_status()
    fetched("never-saw", 1)
    assert fetched("saw", 2)["variant"] == shown["variant"]
    fetched("never-saw", 2)
    for unit in ("saw", "never-saw"):
        service.http.post("/reward", json={"experiment": name, "unit": unit}).raise_for_status()
    report = service.get(name)
    assert (report["decisions"], report["rewards"]) == (2, 1)
