"""What a key that anyone can read may do, and how much of it."""

import itertools

import httpx
import pytest

from harness.processes import DECIDE_KEY, KEYS, PUBLIC_KEY, Service, eventually
from tests.support.events import SHOP, counted, earned, purchase, send, someone

pytestmark = pytest.mark.slow
TIGHT_KEY, PROXY = "tight-0123456789abcdef", "127.0.0.9"
TIGHT = f'[keys.tight]\nkey = "{TIGHT_KEY}"\nrole = "public"\nper_minute = 100\nper_day = 10\n'
_hosts = itertools.count(10)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    (folder / "keys.toml").write_text(TIGHT)
    options = "--keys-file", folder / "keys.toml", "--trusted-proxies", PROXY, "--workers", 2
    running = Service(folder, *options, PROPENSE_PUBLIC_KEYS=PUBLIC_KEY, **KEYS)
    running.put("offer", **SHOP)
    yield running
    running.stop()


def visitor(shop, key=PUBLIC_KEY, address=None):
    """Posts from an address of its own, on a new connection each time, so to either worker."""
    transport = httpx.HTTPTransport(local_address=address or f"127.0.0.{next(_hosts)}")
    headers = {"connection": "close"}
    http = httpx.Client(
        base_url=shop.url, params={"key": key}, transport=transport, headers=headers
    )
    return lambda path, headers=None, **body: http.post(path, json=body, headers=headers)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/choose", {"arms": ["a"]}, "arms"),
        ("/choose", {"exclude": ["a"]}, "exclude"),
        ("/choose", {"slots": [{}, {"pin": "a"}]}, "slots.1.pin"),
        ("/choose", {"slots": [{"exclude": ["a"]}]}, "slots.0.exclude"),
        ("/reward", {"key": "k", "reward": 500}, "reward"),
        ("/reward", {"key": "k", "reward": 0}, "reward"),
    ],
)
def test_it_has_no_say_in_arms_or_values(shop, path, body, field):
    post, body = visitor(shop), {"experiment": "offer", **body}
    alone = post(path, **body)
    [in_batch] = post(f"{path}/batch", requests=[body]).json()["results"]
    assert alone.status_code == in_batch["error"]["status"] == 403
    assert alone.json()["error"]["message"].startswith(f"{field}: a public key")


def test_other_protocols_are_no_way_round(shop):
    post, unit = visitor(shop), someone()
    flag = "/ofrep/v1/evaluate/flags/offer"
    assert post(flag, context={}).status_code == 200
    for path in (flag, "/ofrep/v1/evaluate/flags"):
        assert post(path, context={"propense": {"exclude": ["a"]}}).status_code == 403
    track = {"writeKey": PUBLIC_KEY, "userId": unit, "event": "view"}
    assert post("/v1/track", **track).status_code == 200
    assert post("/v1/track", **track, properties={"revenue": 9}).status_code == 403
    assert post("/v1/identify", **track, anonymousId="other").status_code == 403
    [result] = post("/events", events=[purchase(unit, 9)]).json()["results"]
    assert result["error"]["status"] == 403
    person = shop.http.get(f"/units/{unit}").json()
    assert (person["ids"], [one["name"] for one in person["events"]]) == ([unit], ["view"])


def test_repeating_itself_adds_up_to_no_revenue(shop):
    shop.put("basket", **SHOP)
    post, unit = visitor(shop), someone()
    page = post("/choose", experiment="basket", unit=unit, slots=2, deferred=True).json()
    named = {"decision_id": page["decision_id"]}
    assert post("/activate", **named).status_code == 200
    statuses = [
        post("/reward", **named, slot=slot, reward_id=str(number)).json()["status"]
        for number, slot in enumerate("0011")
    ]
    assert statuses == ["recorded", "duplicate"] * 2
    post("/events", events=[{"unit": unit, "name": "purchase"}] * 5).raise_for_status()
    send(shop, purchase(unit, 40))
    counted(shop, "basket", matched=2, already_rewarded=4)
    assert earned(shop, "basket") == 2 + 1 + 40


def test_only_a_public_key_may_be_in_the_url_and_it_reads_nothing(shop):
    refusal = visitor(shop, DECIDE_KEY)("/choose", experiment="offer")
    assert (refusal.status_code, "only a public key" in refusal.text) == (401, True)
    visitor(shop)("/choose", experiment="offer").raise_for_status()
    for path in ("/metrics", "/experiments"):
        assert "offer" not in httpx.get(f"{shop.url}{path}?key={PUBLIC_KEY}", trust_env=False).text


def accepted(post, count=14, **more):
    return sum(
        post("/choose", experiment="offer", unit=someone(), **more).is_success for _ in range(count)
    )


def test_an_address_has_one_allowance_across_workers_whatever_it_claims_to_be(shop):
    greedy, forged = (
        visitor(shop, TIGHT_KEY),
        ({"x-forwarded-for": f"192.0.2.{n}"} for n in range(99)),
    )
    assert sum(accepted(greedy, 1, headers=next(forged)) for _ in range(14)) == 10
    refusal = greedy("/choose", experiment="offer")
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (429, "rate_limited")
    assert 8_000 < int(refusal.headers["retry-after"]) <= 8_640
    assert accepted(visitor(shop, TIGHT_KEY)) == 10
    eventually(lambda: "operations a minute" in str(shop.get("offer")["trouble"]))


def test_behind_a_trusted_proxy_each_visitor_has_their_own(shop):
    post = visitor(shop, TIGHT_KEY, PROXY)
    chains = "192.0.2.1", "forged, 192.0.2.1:443", "192.0.2.2", "2001:db8::1", "[2001:db8::2]:80"
    counts = [accepted(post, 11, headers={"x-forwarded-for": chain}) for chain in chains]
    assert counts == [10, 0, 10, 10, 0]


def test_batches_and_long_bodies_cost_what_they_hold(shop):
    view = {"unit": someone(), "name": "view"}
    for path, body in {
        "/events": {"events": [view] * 11},
        "/choose/batch": {"requests": [{"experiment": "offer"}] * 11},
        "/choose": {"experiment": "offer", "context": {"text": "x" * 10_500}},
        "/v1/batch": {"writeKey": TIGHT_KEY, "batch": [{"type": "page"}] * 11},
    }.items():
        assert visitor(shop, TIGHT_KEY)(path, **body).status_code == 429, path
    assert visitor(shop, TIGHT_KEY)("/events", events=[view] * 10).status_code == 200
    huge = {"text": "x" * 60_000, "more": "x" * 60_000, "most": "x" * 60_000}
    assert visitor(shop)("/choose", experiment="offer", context=huge).status_code == 413
