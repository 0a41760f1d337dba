"""How much of the possible gain each learner earns on the apps of app_traffic.py.

Vowpal Wabbit (the `bench` extra) runs beside ours, with the same visitors, rounds and floor.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice, product
from typing import Any, Protocol

import numpy as np
import typer

from loadtest.reward.app_traffic import APPS, Visit
from propense.cli.terminal import progress
from propense.domain.specs import parse_policy
from propense_policies.agent import LearningAgent
from propense_policies.arrays import Floats, Ints
from propense_policies.features.fields import flatten
from propense_policies.sampler import draw_each, with_floor
from propense_policies.visits import Feedback, Item, VisitBatch

ROUND = 100  # visits between two chances to learn; the arms change only between rounds
FLOOR = 0.05
OURS = ["auto", "linucb", "thompson"]
VW_GRID = [
    f"{exploring} {learning}"
    for exploring in ("--epsilon 0", *(f"--squarecb --gamma_scale {n}" for n in (10, 100, 1000)))
    for learning in ("-l 0.5", "-l 0.05", "-l 0.005", "--coin")
]


class Contestant(Protocol):
    def probabilities(self, visits: Sequence[Visit]) -> Floats: ...

    def learn(self, arms: Ints, propensities: Floats, rewards: Floats) -> None: ...


class Propense:
    def __init__(self, spec: str) -> None:
        self._agent = LearningAgent.new(parse_policy(spec)[0], FLOOR)

    def probabilities(self, visits: Sequence[Visit]) -> Floats:
        items = [Item(arm, flatten(features)) for arm, features in visits[0].arms.items()]
        self._visits = VisitBatch.among(items, [flatten(visit.context) for visit in visits])
        return np.broadcast_to(self._agent.probabilities(self._visits), (len(visits), len(items)))

    def learn(self, arms: Ints, propensities: Floats, rewards: Floats) -> None:
        visits, sums = self._visits, (np.ones(len(arms)), rewards, rewards**2)
        self._agent.learn(
            Feedback(visits.contexts, visits.context_of, visits.items, arms, *sums), 0
        )


def _terms(nested: dict[str, Any]) -> str:
    terms = []
    for name, value in flatten(nested).items():
        for place, item in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(item, str | bool):
                terms.append(f"{name}={item}")
            else:
                number = item if abs(item) < 5 and item is not value else math.asinh(item)
                terms.append(f"{name}.{place}:{number:.5g}")
    return " ".join(terms)


class VowpalWabbit:
    """Context × arm features, with single numbers on a logarithmic scale."""

    def __init__(self, options: str, terms: Callable[[dict[str, Any]], str] = _terms) -> None:
        from vowpalwabbit import Workspace

        self._terms = terms
        self._workspace = Workspace(f"--cb_explore_adf -q ca -b 20 --quiet {options}")

    def probabilities(self, visits: Sequence[Visit]) -> Floats:
        self._shared = [f"shared |c {self._terms(visit.context)}" for visit in visits]
        self._actions = [f"|a {arm} {_terms(own)}" for arm, own in visits[0].arms.items()]
        found = np.array([self._workspace.predict([one, *self._actions]) for one in self._shared])
        return with_floor(found / found.sum(axis=1, keepdims=True), FLOOR)

    def learn(self, arms: Ints, propensities: Floats, rewards: Floats) -> None:
        for shared, arm, propensity, reward in zip(
            self._shared, arms, propensities, rewards, strict=True
        ):
            labelled = self._actions.copy()
            labelled[arm] = f"0:{-reward}:{propensity} {labelled[arm]}"
            self._workspace.learn([shared, *labelled])


def score(visits: Sequence[Visit], contestant: Contestant, seed: int) -> float:
    """The share of the gap from uniform choice to the best arms that the second half closes."""
    random, earned = np.random.default_rng([seed, 1]), []
    for start in range(0, len(visits), ROUND):
        some = visits[start : start + ROUND]
        rates, each = np.array([visit.rates for visit in some]), np.arange(len(some))
        probabilities = contestant.probabilities(some)
        arms = draw_each(probabilities, random)
        rewards = (random.random(len(some)) < rates[each, arms]) * [visit.amount for visit in some]
        contestant.learn(arms, probabilities[each, arms], rewards)
        earned.append([rates[each, arms].mean(), rates.mean(), rates.max(axis=1).mean()])
    ours, uniform, best = np.mean(earned[len(earned) // 2 :], axis=0)
    return float((ours - uniform) / (best - uniform))


def _scores(settings: Sequence[str], app_and_seed: tuple[str, int]) -> list[float]:
    app, seed = app_and_seed
    traffic, length = APPS[app]
    visits = list(islice(traffic(np.random.default_rng(seed)), length))
    return [
        score(visits, (Propense if one in OURS else VowpalWabbit)(one), seed) for one in settings
    ]


def compare(
    play: Callable[[Sequence[str], tuple[str, int]], list[float]],
    apps: Sequence[str],
    seeds: int,
    vw_grid: list[str],
    processes: int,
) -> None:
    """Prints a table of what `play` scores with each of our policies and each setting of theirs."""
    runs, found = list(product(apps, range(seeds))), []
    with ProcessPoolExecutor(processes) as pool, progress("Playing") as show:
        for scores in pool.map(partial(play, OURS + vw_grid), runs):
            found.append(scores)
            show(len(found) / len(runs))
    means = np.reshape(found, (len(apps), seeds, -1)).mean(axis=1)
    columns = {f"`{spec}`": means[:, place] for place, spec in enumerate(OURS)}
    if vw_grid:
        theirs = means[:, len(OURS) :]
        best = int(theirs.mean(axis=0).argmax())
        columns |= {"VW, best setting": theirs[:, best], "VW, best for each": theirs.max(axis=1)}
        print(f"Vowpal Wabbit's best setting is {vw_grid[best]}\n")
    print(f"| App | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
    table = np.array(list(columns.values())).T
    for name, row in zip([*apps, "Mean"], [*table, table.mean(axis=0)], strict=True):
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in row)} |")


def main(seeds: int = 3, vowpal_wabbit: bool = True, processes: int = 2) -> None:
    compare(_scores, list(APPS), seeds, VW_GRID * vowpal_wabbit, processes)


if __name__ == "__main__":
    typer.run(main)
