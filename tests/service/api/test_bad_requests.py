import json

import pytest

from propense.domain import limits

MANY_ARMS = json.dumps([str(n) for n in range(limits.ARMS + 1)])
MANY_FIELDS = json.dumps({str(n): 1 for n in range(limits.FIELDS + 1)})
LONG_ID = json.dumps("x" * (limits.ID_LENGTH + 1))


def assert_refused(reply, status, named):
    assert reply.status_code == status, reply.text
    assert named in reply.json()["error"]["message"]


def nested(levels):
    return '{"a":' * levels + "1" + "}" * levels


def short(value):
    return value[:30]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ('"contxt": {}', "contxt: unknown field"),
        ('"context": {"age": NaN}', "context.age"),
        ('"context": {"age": 1e999}', "context.age"),
        (f'"context": {{"age": {10**400}}}', "context.age"),
        ('"context": {"user": {"age": NaN}}', "context.user.age: Input should be a finite"),
        ('"context": {"user": {"": 1}}', "context.user.: expected a name"),
        (f'"context": {{"v": [1, {10**400}]}}', "context.v.1"),
        ('"context": {"a.b": 1, "a": {"b": 2}}', "context.a.b: two fields"),
        (f'"context": {nested(9)}', "context.a.a.a.a.a.a.a.a: expected at most 8 levels"),
        (f'"context": {{"v": {[0.5] * 8193}}}', "context.v: expected at most 8,192 numbers"),
        (f'"context": {{"n": 1, "v": {[0.5] * 60_000}}}', "context.v: expected at most 8,192"),
        (f'"context": {{"tags": ["{"x" * 65_537}"]}}', "context.tags: expected text of at most"),
        (f'"context": {{"many": {MANY_FIELDS}}}', "context.many.1024: expected at most 1,024"),
        ('"context": [1]', "context: Input should be"),
        (f'"context": {MANY_FIELDS}', "context"),
        (f'"context": {"[" * 50_000}', "body"),
        ('"key": "\\ud800"', "body"),
        ('"key": ""', "key"),
        (f'"key": {LONG_ID}', "key"),
        ('"arms": []', "arms"),
        ('"arms": [1.5]', "arms.0: an id is text or a whole number"),
        ('"arms": ["a", {"id": "a"}]', "arms: 'a' is listed more than once"),
        ('"arms": ["a", {"name": "b"}]', "arms.1.id"),
        ('"arms": [{"id": "b", "features": {"x": [NaN]}}]', "arms.0.features.x.0"),
        ('"arms": [{"id": "b", "score": "1"}]', "arms.0.score"),
        ('"arms": [{"id": "b", "score": 1, "features": {"score": 2}}]', "arms.0: its score"),
        (f'"arms": [{LONG_ID}]', "arms.0: String should have at most 256"),
        (f'"arms": {MANY_ARMS}', "arms: List should have at most 5000"),
        ('"exclude": ["a", "b"]', "exclude"),
    ],
    ids=short,
)
def test_invalid_choose(service, name, fields, named):
    before = service.put(name, arms=["a", "b"])
    reply = service.http.post("/choose", content=f'{{"experiment": "{name}", {fields}}}')
    assert_refused(reply, 422, named)
    assert service.get(name) == before


@pytest.mark.parametrize("reward", ["-1", "19.99", "NaN", "1e999", '"1"', "true", "null"])
def test_invalid_reward(service, name, reward):
    service.put(name, arms=["a"])
    decision = service.choose(name)
    before = service.lasting(name)
    body = f'{{"decision_id": "{decision["decision_id"]}", "reward": {reward}}}'
    assert_refused(service.http.post("/reward", content=body), 422, "reward")
    assert service.lasting(name) == before
    assert service.reward(decision, reward=0.3).json() == {"status": "recorded"}


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ('{"policy": {"type": "softmax", "temperature": 0}}', "temperature"),
        ('{"policy": {"type": "softmax", "temperature": NaN}}', "temperature"),
        ('{"policy": {"type": "thompsen"}}', "'thompson'"),
        ('{"policy": {"type": "ucb", "epsilon": 0.1}}', "epsilon: unknown field"),
        ('{"policy": {"type": "fixed", "arm": "a", "weights": {"a": 1}}}', "either arm or"),
        ('{"policy": {"type": "fixed", "weights": {"a": 0}}}', "above 0"),
        ('{"arms": ["a"], "policy": {"type": "fixed", "arm": "A"}}', "policy: 'A' is not one"),
        ('{"floor": 1.5}', "floor"),
        ('{"reward_window_s": 0.5}', "reward_window_s"),
        ('{"reward_range": [1, 1]}', "reward_range"),
        ('{"reward_range": [1, 5]}', "default_reward"),
        (f'{{"arms": {MANY_ARMS}}}', "arms: list at most 5000"),
        ("[]", "body"),
        ("", "body"),
    ],
    ids=short,
)
def test_invalid_experiment(service, name, body, named):
    before = service.put(name, arms=["a"])
    assert_refused(service.http.put(f"/experiments/{name}", content=body), 422, named)
    assert service.get(name) == before


@pytest.mark.parametrize("bad", ["a%20b", "%7Bx%7D", "..%2e", "a%0A", "x" * 65])
def test_a_name_must_be_safe_in_keys_and_paths(service, bad):
    assert_refused(service.http.put(f"/experiments/{bad}", json={}), 422, "name")


@pytest.mark.parametrize(("method", "path"), [("POST", "/choose"), ("PUT", "/experiments/big")])
def test_an_oversized_body(service, method, path):
    chunks = iter([b" " * 65_536] * (limits.BODY_BYTES // 65_536 + 1))
    assert_refused(service.http.request(method, path, content=chunks), 413, "body")


def test_a_reward_must_name_its_decision(service):
    assert_refused(service.http.post("/reward", json={"key": "k"}), 422, "decision_id")


def test_wrong_routes_get_the_same_shape_of_error(service):
    assert_refused(service.http.post("/choose", json={"experiment": "nope"}), 404, "nope")
    assert_refused(service.http.get("/choose"), 405, "Method")
    assert_refused(service.http.get("/chose"), 404, "/docs")


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded"])
def test_json_is_accepted_whatever_its_content_type(service, name, kind):
    headers = {"content-type": kind}
    put = service.http.put(f"/experiments/{name}", content='{"arms": ["a"]}', headers=headers)
    assert put.status_code == 201
    body = json.dumps({"experiment": name})
    assert service.http.post("/choose", content=body, headers=headers).json()["arm"] == "a"
