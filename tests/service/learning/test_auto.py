"""`auto`, nested contexts and large models, through Redis."""

import asyncio
import os
import signal
from random import Random

import numpy as np

from harness.processes import eventually
from harness.traffic import assert_frequencies_match, in_parallel, wait_for_rows
from propense import evaluate
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest, RewardRequest
from propense.experiments.service import ExperimentService
from propense.jobs.learner import Learner
from propense.store.learning import backlog, parts
from propense.store.learning.learned import LearnedModels
from propense.store.redis.link import Link
from propense_policies.state import examples
from propense_policies.visits import Item
from tests.support.learning import teach
from tests.support.serving import InProcess

AUTO = {"type": "auto"}


def test_it_learns_from_nested_json_explains_itself_and_logs_the_truth(service, name):
    arms = [{"id": t, "features": {"about": {"tags": [t, "news"]}}} for t in ("arts", "money")]
    challenger = {"policy": {"type": "lints"}, "share": 0.2}
    service.put(name, arms=arms, policy=AUTO, challenger=challenger, floor=0.2, reward_window_s=2)

    def visit(connection, random):
        likes = random.choice(["arts", "money"])
        context = {
            "reader": {"likes": [likes], "age": None},
            "at": [random.random() for _ in range(40)],
        }
        decision = connection.post("/choose", {"experiment": name, "context": context})[1]
        if random.random() < (0.7 if decision["arm"] == likes else 0.1):
            connection.post("/reward", {"decision_id": decision["decision_id"]})
        return decision["arm"] == likes

    in_parallel(service.url, visit, 600)
    eventually(lambda: service.get(name)["model"]["examples"] > 400)
    model = service.get(name)["model"]
    assert model["fields_that_matter"][0] == "reader.likes"
    assert "at" in model["fields_that_do_not_matter"] + model["fields_undecided"]
    best = {one["when"]["reader.likes"]: one["arm"] for one in model["best_arms"][1:3]}
    assert best == {"arts": "arts", "money": "money"}
    assert np.mean(in_parallel(service.url, visit, 400)) > 0.9 - 4 * 0.3 / 400**0.5 - 0.05

    rows = wait_for_rows(service.logs, name, 1000)
    assert '"age":null' in rows[0]["context"]
    assert '{"about":{"tags":["arts","news"]}}' in rows[0]["arm_features"]
    for likes in ("arts", "money"):
        assert_frequencies_match([row for row in rows if f'["{likes}"]' in row["context"]])
    found = evaluate(service.logs, ["always:arts", "auto"], experiment=name, by="reader.likes")
    assert {one.value for one in found.policies[0].segments} == {"arts", "money"}
    assert found.policies[1].value.value > found.policies[0].value.value


def test_the_largest_context_is_taken(service, name):
    service.put(name, arms=["a", "b"], policy=AUTO, challenger={"policy": {"type": "linucb"}})
    context = {"vector": [0.5] * 7170, "tags": ["x"], **{f"f{n}": n for n in range(1022)}}
    for _ in range(7):
        context = {"in": context}
    service.reward(service.choose(name, context=context))
    eventually(lambda: service.get(name)["model"]["left_out"])


async def stored_examples(link, name="e"):
    await (models := LearnedModels(name)).update(link)
    await models.load_examples(link)
    return models.auto


def test_a_killed_learner_neither_loses_nor_repeats_an_example(redis_server, start_service):
    service, told = start_service("--redis-url", redis_server.url), []
    service.put("e", arms=["a", "b"], policy=AUTO)

    def visit(connection, random):
        number, reward = Random().random(), random.choice([0, 0, 0.5, 1])
        decision = connection.post("/choose", {"experiment": "e", "context": {"n": number}})[1]
        if reward:
            connection.post("/reward", {"decision_id": decision["decision_id"], "reward": reward})
        return number, decision["arm"], 1, reward

    for learned in (0, 560):
        told += in_parallel(service.url, visit, 400)
        eventually(lambda least=learned: service.get("e")["model"]["pulls"] > least)
        told += in_parallel(service.url, visit, 160)
        os.kill(*service.children("learner"), signal.SIGKILL)
    eventually(lambda: not redis_server.client.exists("propense:{e}:lessons"))

    async def read():
        async with Link(redis_server.url) as link:
            return await stored_examples(link)

    model = asyncio.run(read())
    kept = zip(model.examples.contexts, model.examples.items, model.examples.rows, strict=True)
    assert sorted((c["n"], item.id, r["pulls"], r["rewards"]) for c, item, r in kept) == sorted(
        told
    )
    assert model.pulls == len(told)
    service.http.delete("/experiments/e")
    assert not redis_server.client.exists("propense:{e}:examples")


def in_process(redis_server, scenario, **config):
    """Runs `scenario(link, decider)` on a new experiment, with no service around it."""

    async def run():
        async with Link(redis_server.url) as link:
            await ExperimentService(link).put("e", ExperimentConfig(**config))
            return await scenario(link, InProcess(link))

    return asyncio.run(run())


def test_redis_holds_just_the_sample(redis_server, monkeypatch):
    monkeypatch.setattr(examples, "MAX_ROWS", 100)

    async def scenario(link, decider):
        learner, request = Learner(link), ChooseRequest(experiment="e", context={"v": [0.25] * 40})
        made = []
        for _ in range(10):
            made += await asyncio.gather(*(decider.choose(request) for _ in range(80)))
            await learner.one_pass()
        for decision, _ in made[::8]:
            await decider.reward(RewardRequest(decision_id=decision.decision_id))
        await learner.one_pass()
        return learner._taught["e"].models.auto.examples, (await stored_examples(link)).examples

    held, stored = in_process(redis_server, scenario, arms=["a", "b"], policy=AUTO)
    assert 100 <= len(stored) <= 105
    assert stored.thinning == held.thinning
    assert (stored.rows[np.argsort(stored.ids)] == held.rows[np.argsort(held.ids)]).all()
    assert stored.contexts[0]["v"].tolist() == [0.25] * 40


def test_a_model_learns_no_reward_whose_pull_it_did_not_see(redis_server):
    async def scenario(link, decider):
        earlier, _ = await decider.choose(ChooseRequest(experiment="e"))
        await ExperimentService(link).patch("e", {"policy": {"type": "linucb"}})
        await decider.choose(ChooseRequest(experiment="e"))
        await decider.reward(RewardRequest(decision_id=earlier.decision_id))
        await Learner(link).one_pass()
        await (models := LearnedModels("e")).update(link)
        return models.linear.sums.arms["a"], (await stored_examples(link)).examples.rows

    linear, rows = in_process(redis_server, scenario, arms=["a"], policy=AUTO)
    assert (linear.gram[0, 0], linear.moment[0]) == (1, 0)
    assert rows[["pulls", "rewards"]].tolist() == [(1, 1)]


def test_a_large_model_is_written_and_read_in_small_calls_and_changes_all_at_once(
    redis_server, monkeypatch
):
    monkeypatch.setattr(parts, "BYTES_AT_ONCE", 20_000)
    monkeypatch.setattr(backlog, "LEASE_US", 0)
    monkeypatch.setattr(parts, "LEASE_US", 0)
    random, sizes, one = Random(0), [], Link.one
    rows = [
        ({f"f{n}": random.random() for n in range(8)}, Item(f"{n % 200}", {}), 1)
        for n in range(400)
    ]

    def size_of(value):
        return (
            sum(map(size_of, value))
            if isinstance(value, list | tuple)
            else len(str(value))
            if not isinstance(value, bytes)
            else len(value)
        )

    async def measured(link, command, *arguments, **options):
        if len(sizes) == fails_at:
            sizes.append(0)
            raise InterruptedError
        reply = await one(link, command, *arguments, **options)
        sizes.append(size_of(command) + size_of(reply))
        return reply

    async def scenario(link, decider):
        nonlocal fails_at
        reader, totals = LearnedModels("e"), []
        await decider.choose(ChooseRequest(experiment="e"))
        for crashes in (False, True, False):
            await link.one(("RPUSH", "propense:{e}:lessons", "X[]"))
            [claimed] = await backlog.claim_backlogs(link, {"e": 1000}, "me")
            await (writer := LearnedModels("e")).update(link)
            teach(writer.linear, rows, 400)
            fails_at = len(sizes) + 5 if crashes else -1
            try:
                assert await writer.commit(link, claimed)
            except InterruptedError:
                assert crashes
            await reader.update(link)
            totals.append([sums.gram[0, 0] for sums in reader.linear.sums.arms.values()])
        return totals

    fails_at = -1
    monkeypatch.setattr(Link, "one", measured)
    totals = in_process(redis_server, scenario, arms=["0"], policy={"type": "linucb"})
    assert totals == [[2] * 200, [2] * 200, [4] * 200]
    held = redis_server.client.hgetall("propense:{e}:linear")
    assert sum(field.startswith(b"@") for field in held) == 201
    assert max(sizes) < 45_000 < sum(map(len, held.values())) / 5
