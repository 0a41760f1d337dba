"""How a trial stands while its windows are open."""

from collections import defaultdict
from random import Random

import numpy as np
import pytest

from harness.processes import run
from propense.domain.decision import REWARD
from propense.experiments.so_far import outcome_so_far
from propense.store.verdicts.standing import SumsSoFar
from tests.support.trials import B, promote, send_rewards, start, units, verdict

TERMS = {"reward_window_s": 86_400, "reward_aggregation": "sum", "reward_range": [0, 100]}


@pytest.mark.parametrize("sticky_s", [None, 3600])
def test_it_has_each_sides_mean_with_refunds_and_repeats_and_decides_nothing(
    service, name, sticky_s
):
    start(service, name, **TERMS, sticky_s=sticky_s, metrics={"calls": {"range": [0, 9]}})
    assert verdict(service, name)["so_far"] is None
    random, earned = Random(0), {"a": defaultdict(float), "b": defaultdict(float)}
    service.choose_many(name, [{"deferred": True}] * 50)  # These are never shown.
    for visit in range(2):
        for unit, one in enumerate(made := service.choose_many(name, units(300))):
            one["spent"] = random.choice([0, 10, 40 if one["arm"] == "b" else 0])
            earned[one["arm"]][unit, 0 if sticky_s else visit] += one["spent"] / 2
        for share in (1, -0.5):
            send_rewards(
                service,
                [{"decision_id": d["decision_id"], "reward": share * d["spent"]} for d in made],
            )
    service.reward(next(one for one in made if one["arm"] == "b"), metric="calls", reward=3)

    found = verdict(service, name)
    so_far, (of_a, of_b) = found["so_far"], (list(earned[arm].values()) for arm in "ab")
    assert (so_far["champion_draws"], so_far["challenger_draws"]) == (len(of_a), len(of_b))
    means = so_far["reward"]["champion"], so_far["reward"]["challenger"]
    assert means == pytest.approx((np.mean(of_a), np.mean(of_b)))
    assert so_far["reward"]["gain"]["low"] > 0
    assert so_far["metrics"] == {
        "calls": {"champion": 0, "challenger": pytest.approx(3 / len(of_b)), "gain": None}
    }
    assert (found["verdict"], found["rows"]) == ("undecided", 0)
    assert promote(service, name).status_code == 409
    told = run("propense", "experiments", "verdict", name, "--url", service.url).stdout
    assert "So far, which is no verdict" in told

    start(service, name, {"policy": B | {"arm": "a"}}, **TERMS)
    assert verdict(service, name)["so_far"] is None


def test_a_share_that_is_raised_sets_no_young_draws_against_old_ones():
    """The sides are alike, and the first version's draws have had longer to earn."""
    random, misses = np.random.default_rng(0), 0
    for _ in range(200):
        standing = {}
        for version, rate, counts in ((1, 0.3, (1800, 200)), (2, 0.05, (1000, 1000))):
            for side, draws in zip(("champion", "challenger"), counts, strict=True):
                spent = random.exponential(20, random.binomial(draws, rate))
                standing[version, side, REWARD] = SumsSoFar(draws, spent.sum(), spent @ spent)
        gain = outcome_so_far(standing, 1, REWARD, 0.0).gain
        misses += not gain.low < 0 < gain.high
    assert misses <= 10
