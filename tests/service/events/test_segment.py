"""Segment's tracking API. tests/other_clients runs Segment's own clients."""

import gzip
import json

import httpx
import pytest

from harness.processes import DECIDE_KEY, KEYS
from tests.support.events import ago, someone


def track(**fields):
    return {"type": "track", "event": "Order Completed", **fields}


def events_of(service, unit):
    return service.http.get(f"/units/{unit}").json()["events"]


@pytest.mark.parametrize(
    ("properties", "value", "item"),
    [
        (None, 1, None),
        ({"total": 9, "value": 8, "revenue": "7.5", "product_id": 44}, 7.5, "44"),
        ({"total": 9, "value": 0, "revenue": None, "products": [{"sku": "x"}]}, 0, None),
    ],
)
def test_a_track_is_an_event(service, properties, value, item):
    call = track(userId=(unit := someone()), anonymousId="x", messageId="m", properties=properties)
    for _ in range(2):
        assert service.http.post("/v1/track", json=call).json() == {"success": True}
    [event] = events_of(service, unit)
    assert (event["name"], event["value"], event["item"]) == ("Order Completed", value, item)


def test_a_batch_loses_only_its_bad_calls_and_mends_its_sender_s_clock(service):
    visitor, user, earlier, housemate = (someone() for _ in range(4))
    batch = [
        track(anonymousId=visitor, timestamp=ago(days=3, hours=1)),
        track(anonymousId=visitor, properties={"revenue": "lots"}),
        {"type": "page", "anonymousId": visitor},
        {"type": "identify", "userId": user, "anonymousId": visitor, "traits": {}},
        {"type": "identify", "userId": user},
        {"type": "alias", "userId": user, "previousId": earlier},
    ]
    body = gzip.compress(json.dumps({"batch": batch, "sentAt": ago(days=3)}).encode())
    reply = service.http.post("/v1/batch", content=body, headers={"content-encoding": "gzip"})
    assert [error[:6] for error in reply.json()["errors"]] == ["value:"]
    [event] = events_of(service, earlier)
    assert ago(minutes=61) < event["time"] < ago(minutes=59)
    shared = service.http.post("/v1/identify", json={"userId": housemate, "anonymousId": visitor})
    assert (shared.status_code, events_of(service, housemate)) == (409, [])


@pytest.mark.parametrize(
    ("body", "status"),
    [(gzip.compress(b" " * 50_000_000), 413), (b"plain", 400), (gzip.compress(b"[]"), 400)],
    ids=["a bomb", "not gzip", "a list"],
)
def test_a_bad_body_is_refused(service, body, status):
    reply = service.http.post("/v1/batch", content=body, headers={"content-encoding": "gzip"})
    assert (reply.status_code, reply.json()["success"]) == (status, False)


def test_the_write_key_is_one_of_ours(start_service):
    url, call = f"{start_service(**KEYS).url}/v1/track", track(userId="u")

    def status(body, **options):
        return httpx.post(url, json=body, trust_env=False, **options).status_code

    assert status(call, auth=(DECIDE_KEY, "")) == status(call | {"writeKey": DECIDE_KEY}) == 200
    assert status(call) == status(call, auth=("x", "")) == status(call | {"writeKey": [1]}) == 401
