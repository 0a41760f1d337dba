"""Changes to experiments without HTTP, as a background job or the config file makes them."""

import asyncio
from contextlib import suppress

import pytest

from harness.models import random_model
from propense.domain.errors import (
    ConflictError,
    SetupError,
    StaleVersionError,
    UnknownExperimentError,
)
from propense.domain.experiment import ExperimentConfig
from propense.experiments.config_file import apply_from_file
from propense.experiments.history import version_reports
from propense.experiments.service import ExperimentService
from propense.experiments.verdicts import live_verdict
from propense.store.redis.link import Link
from propense.store.trained.models import Upload
from propense.store.verdicts.totals import read_totals
from propense_policies.trained.model import dump_model


def with_service(redis_server, scenario):
    async def run():
        async with Link(redis_server.url) as link:
            return await scenario(ExperimentService(link))

    return asyncio.run(run())


def test_a_trial_from_start_to_rollback(redis_server):
    async def scenario(service):
        assert await service.put("e", ExperimentConfig(arms=["a"]))
        with pytest.raises(ConflictError, match="none to promote"):
            await service.promote("e")
        await service.patch("e", {"challenger": {"policy": {"type": "ucb"}}})
        with pytest.raises(StaleVersionError):
            await service.promote("e", expected=1)
        await service.promote("e", expected=2)
        await service.roll_back("e", to=1)
        return await version_reports(service.link, "e", None, 10)

    found = [(one.source, one.config.policy.type) for one in with_service(redis_server, scenario)]
    assert found == [
        ("rollback to 1", "thompson"),
        ("promote", "ucb"),
        ("patch", "thompson"),
        ("put", "thompson"),
    ]


def test_the_config_file_passes_the_same_checks_as_a_request(redis_server):
    policy, challenger = {"type": "model", "name": "m"}, {"policy": {"type": "thompson"}}

    async def chunks():
        yield dump_model(random_model(5001, width=2))

    async def scenario(service):
        await service.put_model(await Upload.of(service.link, "m", chunks()))
        await apply_from_file(service, "e", ExperimentConfig(policy=policy, challenger=challenger))

    with pytest.raises(SetupError, match=r"\[experiments.e\] challenger: only another model"):
        with_service(redis_server, scenario)


@pytest.mark.parametrize("read", [live_verdict, read_totals])
@pytest.mark.parametrize("calls_before", range(6))
def test_a_reader_that_a_deletion_overtakes_is_told_that_there_is_no_experiment(
    redis_server, read, calls_before
):
    config = {"arms": ["a"], "challenger": {"policy": {"type": "ucb"}}, "holdout": {"share": 0.1}}

    async def scenario(service):
        await service.put("e", ExperimentConfig(**config))
        await service.patch("e", {"floor": 0.1})
        calls = []

        class Overtaken:
            async def all(self, commands):
                calls.append(commands)
                if len(calls) == calls_before + 1:
                    await service.delete("e")
                return await service.link.all(commands)

            async def one(self, command):
                return (await self.all([command]))[0]

        with suppress(UnknownExperimentError):
            await read(Overtaken(), "e")
        return calls

    assert with_service(redis_server, scenario)
