"""What any released version stored must open, whole, in this one. Never edit a fixture."""

import asyncio
import gzip
import itertools
import json
import math
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from harness.processes import eventually, run
from harness.traffic import log_rows, wait_for_rows
from propense import evaluate
from propense.jobs.upgrade import upgrade
from propense.store.checks import STATE_FORMAT, UPGRADING
from propense.store.redis.link import Link
from tests.formats.make_fixtures import trial_traffic, trial_verdict
from tests.releases.comparison import differences
from tests.support.archiving import archive
from tests.support.state import commands_to_rebuild

pytestmark = pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: f"format {path.name}"
)


def expected(stored, part):
    return json.loads((stored / "expected.json").read_text())[part]


def test_the_log_and_the_model(stored):
    for name, values in expected(stored, "ips").items():
        specs = ["uniform", f"file:{stored / 'model'}"][: len(values)]
        result = evaluate(stored / "logs", specs, experiment=name)
        assert (result.decisions, result.logged_value) == (4, 0.375)
        assert [p.estimates["ips"].value for p in result.policies] == pytest.approx(
            values, rel=1e-4
        )


def load(stored, redis_server, name="redis.json.gz"):
    for command in json.loads(gzip.decompress((stored / name).read_bytes())):
        redis_server.client.execute_command(command[0], *(x.encode("latin-1") for x in command[1:]))


def restore(stored, redis_server, name="redis.json.gz"):
    load(stored, redis_server, name)

    async def upgraded():
        async with Link(redis_server.url) as link:
            await upgrade(link, lambda done: None)

    asyncio.run(upgraded())


def test_the_redis_state(stored, redis_server, start_service, tmp_path):
    restore(stored, redis_server)
    service = start_service("--redis-url", redis_server.url)

    for name, before in expected(stored, "reports").items():
        now = service.get(name)
        assert before["config"].items() <= now["config"].items()
        assert (now["version"], now["decisions"]) == (before["version"], before["decisions"])
        for field in ("pulls", "reward_sum", "probability"):
            values, recorded = ([arm[field] or 0 for arm in one["arms"]] for one in (now, before))
            assert values == pytest.approx(recorded, rel=1e-4)
        [version] = service.http.get(f"/experiments/{name}/versions").json()["versions"]
        assert (
            version["created_at"] == expected(stored, "versions")[name]["versions"][0]["created_at"]
        )
        points = service.http.get(f"/experiments/{name}/history").json()["points"]
        for point, recorded in zip(points, expected(stored, "histories")[name], strict=True):
            assert recorded.items() <= point.items()

    archive(redis_server.url, tmp_path / "logs")
    for name, told in expected(stored, "told").items():
        rows = [
            (r["decision_id"], r["arm"], r["propensity"]) for r in log_rows(tmp_path / "logs", name)
        ]
        slots = [(d["decision_id"], slot) for d in told for slot in d.get("slots", [d])]
        assert rows == [(decision, slot["arm"], slot["propensity"]) for decision, slot in slots]
        assert evaluate(tmp_path / "logs", "uniform", experiment=name).logged_value == 0.375
        assert service.reward(told[-1]).status_code == 410
        service.choose(name)
        if slots := told[0].get("slots"):
            again = service.choose(name, unit="u0", slots=len(slots))
            assert (again["source"], again["arm"]) == ("repeat", told[0]["arm"])


def without_wording(fields):
    """A verdict is worded anew for each reply, from what is stored."""
    return {name: value for name, value in fields.items() if name not in ("reason", "words")}


def test_a_live_trial_goes_on_from_its_sums(stored, redis_server, start_service):
    if stored.name == "1":
        pytest.skip("format 1 kept no verdicts")
    restore(stored, redis_server, "trial.json.gz")
    service = start_service("--redis-url", redis_server.url)
    before = json.loads((stored / "verdict.json").read_text(), object_hook=without_wording)
    assert not list(differences(before, carried := trial_verdict(service, redis_server, 400)))
    assert carried["gain"]["value"] == pytest.approx(2 * before["lift"]["value"])
    trial_traffic(service)
    after = eventually(lambda: trial_verdict(service, redis_server, 800))
    (low, high), (earlier_low, earlier_high) = (
        (one["lift"]["low"], one["lift"]["high"]) for one in (after, before)
    )
    assert 0 < high - low < earlier_high - earlier_low


def test_the_log_mixes_with_todays(stored, start_service, tmp_path):
    shutil.copytree(stored / "logs", tmp_path / "data" / "logs")
    service = start_service()
    service.put("counting", arms=["a", "b"], reward_window_s=1)
    service.reward(service.choose("counting", slots=2), slot="1").raise_for_status()
    service.choose("counting", deferred=True)
    wait_for_rows(service.logs, "counting", 7)
    result = evaluate(service.logs, "uniform", experiment="counting")
    assert (result.rows, result.decisions, result.logged_value) == (6, 5, 0.5)


def test_nothing_starts_before_the_upgrade_is_done(stored, redis_server, tmp_path):
    load(stored, redis_server)
    if int(stored.name) == STATE_FORMAT:
        redis_server.client.set("propense:format", UPGRADING)
    for command in (["serve", "--port", 0], ["archive", "--logs", tmp_path]):
        refused = run("propense", *command, "--redis-url", redis_server.url)
        assert (refused.returncode, "`propense upgrade" in refused.stderr) == (1, True)


# An upgrade estimates these from a random sample.
SAMPLED_SIZES = "held", b"s" + bytes(20)


class DyingLink(Link):
    """A link whose process is killed after so many round trips."""

    trips_left = math.inf

    async def each(self, *arguments, **options):
        self.trips_left -= 1
        if self.trips_left < 0:
            raise SystemExit
        return await super().each(*arguments, **options)


@pytest.mark.parametrize("dump", ["redis.json.gz", "trial.json.gz"])
def test_an_upgrade_that_is_killed_at_any_step_can_be_run_again(stored, redis_server, dump):
    if not (stored / dump).exists():
        pytest.skip("format 1 kept no verdicts")

    async def attempt(trips):
        async with DyingLink(redis_server.url) as link:
            link.trips_left = trips
            with suppress(SystemExit):
                await upgrade(link, lambda done: None)
        return link.trips_left >= 0

    def state_after(*attempts):
        redis_server.client.flushall()
        load(stored, redis_server, dump)
        is_done = [asyncio.run(attempt(trips)) for trips in attempts]
        for key in itertools.chain(*map(redis_server.client.keys, ("*:meta", "*:open:*"))):
            for field in SAMPLED_SIZES:
                if redis_server.client.hexists(key, field):
                    redis_server.client.hset(key, field, "some")
        return is_done[0], list(commands_to_rebuild(redis_server.client))

    _, expected = state_after(math.inf)
    for trips in itertools.count():
        was_done, state = state_after(trips, math.inf)
        assert state == expected
        if was_done:
            break
    assert trips > 5 or int(stored.name) == STATE_FORMAT
