"""No experiment, erasure or learner is kept waiting by another's fit."""

import asyncio
import threading

import pytest

from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest, RewardRequest
from propense.experiments.service import ExperimentService
from propense.jobs import balancing
from propense.jobs.learner import Learner
from propense.store.erasure.units import erase_unit
from propense.store.experiments.history import read_activity
from propense.store.learning.learned import LearnedModels
from propense.store.redis.link import Link
from propense_policies import stored
from propense_policies.state.refitted import DueFit
from tests.support.serving import InProcess


@pytest.fixture
def gate(monkeypatch):
    """While it is clear, the fits of wide contexts do not end."""
    gate, fit = threading.Event(), DueFit.__call__

    def held_up(self):
        if "wide" in self.data.contexts[0]:
            gate.wait(60)
        return fit(self)

    monkeypatch.setattr(DueFit, "__call__", held_up)
    gate.set()
    yield gate
    gate.set()


def run(redis_server, scenario):
    async def linked():
        async with Link(redis_server.url) as link, asyncio.timeout(50):
            await scenario(link)

    asyncio.run(linked())


async def play(link, name, **more):
    """The user `u0` alone lives in the town `t0`."""
    config = ExperimentConfig(arms=["a", "b"], policy={"type": "auto"})
    await ExperimentService(link).put(name, config)
    service = InProcess(link)

    async def visit(n):
        context = {"town": f"t{n % 4}", **more}
        request = ChooseRequest(experiment=name, context=context, unit=f"u{n % 4}")
        decision, _ = await service.choose(request)
        if decision.arm == "ab"[n % 2]:
            await service.reward(RewardRequest(decision_id=decision.decision_id))

    await asyncio.gather(*map(visit, range(200)))


async def fitted(link, learner, name, examples):
    models = LearnedModels(name)
    while models.auto.fit.seen != examples:
        await learner.one_pass()
        await models.update(link)
    return stored.pack(models.auto.fit)


def test_a_long_fit_holds_up_neither_another_experiment_nor_an_erasure(redis_server, gate):
    async def scenario(link):
        learner, wide = Learner(link), {"wide": "x" * 2000}
        await play(link, "large", **wide)
        assert b'"t0"' in await fitted(link, learner, "large", 200)
        gate.clear()
        await play(link, "large", **wide)
        while not learner._taught["large"].fitting._running:
            await learner.one_pass()
        await play(link, "small")
        await fitted(link, learner, "small", 200)

        erasing = asyncio.create_task(erase_unit(link, ["u0"]))
        while not erasing.done():
            await learner.one_pass()
        await (models := LearnedModels("large")).update(link)
        assert b"t0" not in stored.pack(models.auto.fit).partition(b"\n")[0]
        gate.set()  # That fit began before the erasure.
        while models.auto.explain().examples != 300:
            await learner.one_pass()
            await models.update(link)
            assert b"t0" not in stored.pack(models.auto.fit).partition(b"\n")[0]

    run(redis_server, scenario)


def test_a_model_is_stale_from_its_first_news_until_a_fit_has_it(redis_server, gate):
    async def scenario(link):
        async def stale_s():
            return (await read_activity(link, ["e"]))[0].stale_s

        learner = Learner(link)
        gate.clear()
        await play(link, "e", wide=True)
        assert await stale_s() > 0  # with no learner
        await learner.one_pass()
        assert not await link.one(("EXISTS", "propense:{e}:lessons"))
        assert await stale_s() > 0  # with a fit that does not end
        gate.set()
        await fitted(link, learner, "e", 200)
        assert await stale_s() == 0

    run(redis_server, scenario)


def test_a_reward_that_is_still_in_the_backlog_is_not_taken_for_a_miss(redis_server, monkeypatch):
    monkeypatch.setattr("propense.jobs.learner.MOST_BYTES_OF_EXAMPLES", 1)

    async def scenario(link):
        learner = Learner(link)
        await play(link, "e")
        await asyncio.sleep(1.5)  # many times as long as its rewards took
        assert await learner.one_pass()
        state = learner._taught["e"].models.auto
        assert not state.examples.is_rewarded(0).any()
        assert not (state._discounts() > 0.5).any()

    run(redis_server, scenario)


def test_in_a_crowd_a_first_fit_reads_no_context_and_a_full_one_follows(redis_server, monkeypatch):
    async def scenario(link):
        learner, models = Learner(link), LearnedModels("e")
        await play(link, "e")
        with monkeypatch.context() as crowded:
            crowded.setattr("propense.jobs.fitting._CROWD", 0)
            crowded.setattr("propense.jobs.fitting._Lane.__len__", lambda lane: 100)
            while not models.auto.fit.model:
                await learner.one_pass()
                await models.update(link)
            assert b'"t0"' not in stored.pack(models.auto.fit)
        while b'"t0"' not in await fitted(link, learner, "e", 200):
            pass

    run(redis_server, scenario)


def test_a_busy_learner_asks_for_help_and_hands_over_half_its_work(redis_server, monkeypatch):
    monkeypatch.setattr(balancing, "_REPORT_S", 0)

    async def scenario(link):
        asked = []
        first, second = Learner(link, None, lambda: asked.append(1)), Learner(link)
        for name in "ab":
            await play(link, name)
            await fitted(link, first, name, 200)
            first._taught[name].fitting.load.add(5)
        await first.share_work()
        assert asked
        await second.share_work()
        await first.share_work()
        [kept] = first._taught
        await play(link, moved := "ab".replace(kept, ""))
        await first.one_pass()
        await fitted(link, second, moved, 400)
        assert (list(first._taught), list(second._taught)) == ([kept], [moved])

    run(redis_server, scenario)


@pytest.mark.parametrize(
    ("shares", "gap", "moved"),
    [
        ({"a": 0.9}, 0.9, []),
        ({"a": 0.2, "b": 0.1}, 0.3, []),
        ({"a": 0.8, "b": 0.1}, 0.9, ["b"]),
        (dict.fromkeys("abcd", 0.25), 1.0, ["a", "b"]),
    ],
)
def test_only_a_move_that_evens_the_load_is_made(shares, gap, moved):
    assert balancing.to_hand_over(shares, gap) == moved
