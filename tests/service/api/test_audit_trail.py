"""Which key changed what, and when."""

import asyncio
from contextlib import ExitStack, suppress

import httpx
import pytest

from harness.drills.stores import cluster
from harness.models import random_model
from propense.domain.experiment import ExperimentConfig
from propense.experiments.service import ExperimentService
from propense.store import keys
from propense.store.audit_trail import read_audit
from propense.store.redis.link import Link
from propense.store.trained.models import Upload
from propense_policies.trained.model import dump_model
from tests.support.archiving import archive

KEYS = {"operator": "made-up-operator-key", "shop": "made-up-key-of-the-shop"}
FILE = """
[keys.operator]
key = "{operator}"
role = "admin"

[keys.shop]
key = "{shop}"
role = "admin"
experiments = ["shop-*"]
"""


def test_each_change_is_listed_once_with_its_keys_name(start_service, tmp_path):
    (tmp_path / "keys.toml").write_text(FILE.format(**KEYS))
    service = start_service("--keys-file", tmp_path / "keys.toml")

    def call(who, method, path, **options):
        headers = {"authorization": f"Bearer {KEYS[who]}"} | options.pop("headers", {})
        return httpx.request(
            method, service.url + path, headers=headers, trust_env=False, **options
        )

    def events(who, **params):
        return call(who, "GET", "/audit", params=params).raise_for_status().json()["events"]

    call("operator", "PUT", "/experiments/news", json={"arms": ["a"]})
    call("shop", "PUT", "/experiments/shop-1", json={"arms": ["a"]})
    for _ in range(2):
        call("shop", "PATCH", "/experiments/shop-1", json={"notes": {"private": "text"}})
    call("shop", "PATCH", "/experiments/shop-1", json={"floor": 0}, headers={"if-match": '"1"'})
    call("operator", "DELETE", "/experiments/shop-1")

    found = events("operator")
    assert [(e["actor"], e["action"], e["experiment"], e["changed"]) for e in found] == [
        ("operator", "delete", "shop-1", []),
        ("shop", "patch", "shop-1", ["notes"]),
        ("shop", "create", "shop-1", []),
        ("operator", "create", "news", []),
    ]
    assert not any(secret in str(found) for secret in ("private", *KEYS.values()))
    assert events("shop") == found[:3] == events("operator", experiment="shop-1")
    assert events("operator", before=found[1]["id"], limit=1) == found[2:3]


class DyingLink(Link):
    """A link whose process dies just before it would write to the trail."""

    async def each(self, commands, *arguments, **options):
        if any(keys.AUDIT in command for command in commands):
            raise SystemExit
        return await super().each(commands, *arguments, **options)


@pytest.mark.parametrize("is_cluster", [False, True])
@pytest.mark.slow
def test_a_change_whose_worker_dies_is_in_the_trail(redis_server, tmp_path, is_cluster):
    async def chunks():
        yield dump_model(random_model(5))

    async def change():
        async with DyingLink(url) as link:
            service = ExperimentService(link)
            for step in (
                service.put("e", ExperimentConfig(arms=["a"])),
                service.patch("e", {"floor": 0}),
                service.put_model(await Upload.of(link, "m", chunks())),
                service.delete_model("m"),
                service.delete("e"),
            ):
                with suppress(SystemExit):
                    await step

    async def trail():
        async with Link(url) as link:
            return [(e.action, e.version, e.changed) async for _, e in read_audit(link, None)]

    with ExitStack() as stack:
        url = cluster(stack, tmp_path, [])[0] if is_cluster else redis_server.url
        asyncio.run(change())
        archive(url, tmp_path / "logs")  # which stops anyone from looking after the deleted one
        assert sorted(asyncio.run(trail())) == [
            ("create", 1, []),
            ("delete", None, []),
            ("delete model", None, []),
            ("patch", 2, ["floor"]),
            ("upload model", None, []),
        ]


@pytest.mark.parametrize("option", ["protocol=3", "decode_responses=true"])
def test_a_urls_options_do_not_change_how_replies_are_read(redis_server, start_service, option):
    service = start_service("--redis-url", f"{redis_server.url}?{option}")
    service.put("e", arms=["a"])
    assert service.reward(service.choose("e")).is_success
    assert [one["action"] for one in service.http.get("/audit").json()["events"]] == ["create"]
