"""Sends events to a service, and waits until they have been credited."""

import secrets
from datetime import UTC, datetime, timedelta

import pyarrow.dataset as ds

from harness.processes import eventually

SHOP = {
    "arms": ["a", "b"],
    "reward_events": {"purchase": 1, "refund": -1},
    "reward_aggregation": "sum",
    "reward_range": [0, 1000],
}


def someone():
    """Units outlive a test's experiments, so each test has its own."""
    return f"user-{secrets.token_hex(6)}"


def ago(**span):
    return (datetime.now(UTC) - timedelta(**span)).isoformat()


def send(service, *events, **options):
    reply = service.http.post("/events", json={"events": events}, **options).raise_for_status()
    return [one.get("status") or one["error"]["message"] for one in reply.json()["results"]]


def purchase(unit, value=10, **more):
    return {"unit": unit, "name": "purchase", "value": value, **more}


def refund(unit, value=10, **more):
    return purchase(unit, value, **more) | {"name": "refund"}


def merge(service, unit, also):
    return service.http.post("/units/merge", json={"unit": unit, "also": also})


def counts(service, name, event="purchase"):
    return {why: count for why, count in service.get(name)["events"][event].items() if count}


def counted(service, name, event="purchase", **expected):
    eventually(lambda: counts(service, name, event) == expected)


def earned(service, name):
    return sum(arm["reward_sum"] for arm in service.get(name)["arms"])


def logged(folder, count):
    """The rows of one of the log's folders, once it has so many."""

    def rows():
        found = ds.dataset(folder).to_table().to_pylist() if any(folder.rglob("*.parquet")) else []
        return len(found) >= count and sorted(found, key=lambda row: row["timestamp"])

    return eventually(rows)


def decisions(service, name, count):
    return logged(service.logs / f"experiment={name}", count)
