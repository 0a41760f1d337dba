"""The store's promises that HTTP alone cannot provoke."""

import asyncio

from propense.domain import limits
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ActivateRequest, ChooseRequest, RewardRequest
from propense.serving import snapshots
from propense.store.experiments.reading import read_experiment
from propense.store.experiments.versions import put_experiment
from propense.store.redis.link import Link
from tests.support.serving import InProcess


class LinkThatResends(Link):
    """Sends everything twice, as after a reply that was lost."""

    async def each(self, *arguments, **options):
        await super().each(*arguments, **options)
        return await super().each(*arguments, **options)


def test_a_resent_write_counts_once_and_gets_its_first_answer(redis_server):
    async def scenario():
        async with LinkThatResends(redis_server.url) as link:
            await put_experiment(link, "e", ExperimentConfig(arms=["a"]), "put")
            decider = InProcess(link)
            for key in (None, "k"):
                decision, is_new = await decider.choose(ChooseRequest(experiment="e", key=key))
                assert is_new
                reward = RewardRequest(decision_id=decision.decision_id)
                assert await decider.reward(reward) == "recorded"
            return await read_experiment(link, "e")

    state = asyncio.run(scenario())
    assert (state.decisions, state.arms["a"].pulls, state.arms["a"].reward_sum) == (2, 2, 2)


def test_resent_slots_sums_activations_and_units_count_once(redis_server):
    config = ExperimentConfig(
        arms=["a", "b"], reward_aggregation="sum", reward_range=(0, 1), sticky_s=60
    )

    async def scenario():
        async with LinkThatResends(redis_server.url) as link:
            await put_experiment(link, "e", config, "put")
            rewarder = InProcess(link)
            request = ChooseRequest(experiment="e", slots=2, unit="u", deferred=True)
            page, _ = await rewarder.page(request)
            assert page[0].source == "drawn"
            named = {"decision_id": page[0].decision_id}
            assert await rewarder.activate(ActivateRequest(**named)) == "recorded"
            rewards = [
                RewardRequest(**named, arm="a", reward=0.25, reward_id=n) for n in (None, "x", None)
            ]
            assert await asyncio.gather(*map(rewarder.reward, rewards)) == ["recorded"] * 3
            return await read_experiment(link, "e")

    state = asyncio.run(scenario())
    assert (state.decisions, state.arms["a"][:2], state.arms["b"][:2]) == (1, (1, 0.75), (1, 0))


def test_waiting_requests_share_a_round_trip(redis_server):
    async def scenario():
        async with Link(redis_server.url) as link:
            await put_experiment(link, "e", ExperimentConfig(arms=["a"]), "put")
            decider = InProcess(link, sizes.append)
            requests = [ChooseRequest(experiment="e")] * 2000
            await asyncio.gather(*map(decider.choose, requests))
            return await read_experiment(link, "e")

    sizes = []
    assert asyncio.run(scenario()).decisions == 2000
    assert sizes == [2000]


def test_past_the_limit_the_arm_longest_unplayed_is_forgotten(redis_server, monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_ARMS", 3)

    async def scenario():
        async with Link(redis_server.url) as link:
            await put_experiment(link, "e", ExperimentConfig(), "put")
            decider = InProcess(link)
            for arm in "abcad":
                await decider.choose(ChooseRequest(experiment="e", arms=[arm]))
            return await read_experiment(link, "e")

    assert sorted(asyncio.run(scenario()).arms) == ["a", "c", "d"]


def test_a_forgotten_arms_initial_counts_are_not_taken_from_it_again(redis_server, monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_ARMS", 1)

    def with_counts(pulls):
        return ExperimentConfig(initial_counts={"a": {"pulls": pulls, "reward_sum": 0}})

    async def scenario():
        async with Link(redis_server.url) as link:
            await put_experiment(link, "e", with_counts(5000), "put")
            decider = InProcess(link)
            for arm in "ba":
                await decider.choose(ChooseRequest(experiment="e", arms=[arm]))
            await put_experiment(link, "e", with_counts(500), "put")
            return await read_experiment(link, "e")

    assert asyncio.run(scenario()).arms["a"].pulls == 501


def test_many_experiments_share_a_call_and_one_that_fails_fails_alone(redis_server, monkeypatch):
    async def scenario():
        async with Link(redis_server.url) as link:
            serving, names = InProcess(link), [f"e{n}" for n in range(40)]
            requests = [ChooseRequest(experiment=name) for name in names]
            for request in requests:
                config = ExperimentConfig(arms=[request.experiment])
                await put_experiment(link, request.experiment, config, "put")
            await asyncio.gather(*map(serving.choose, requests))
            redis.set("propense:{e39}:stats", "of the wrong type")
            redis.config_resetstat()
            return await asyncio.gather(*map(serving.choose, requests[20:]), return_exceptions=True)

    monkeypatch.setattr(snapshots, "_MAX_AGE_S", 60)
    redis = redis_server.client
    *results, failure = asyncio.run(scenario())
    assert [decision.arm for decision, _ in results] == [f"e{n}" for n in range(20, 39)]
    assert "WRONGTYPE" in str(failure)
    assert redis.info("commandstats")["cmdstat_info"]["calls"] == 1
