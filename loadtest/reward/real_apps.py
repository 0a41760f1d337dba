"""How much of the possible gain each learner earns on the tasks of real_data.py.

Vowpal Wabbit (the `bench` extra) runs beside ours, with the same visitors, rounds and floor.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Annotated, Any

import numpy as np
import typer

from loadtest.reward.app_traffic import Visit
from loadtest.reward.apps import OURS, ROUND, Contestant, Propense, VowpalWabbit, compare
from loadtest.reward.real_data import Task, read_task, scales
from propense_policies.features.fields import flatten
from propense_policies.features.words import words_of
from propense_policies.sampler import draw_each

VW_GRID = [
    f"--squarecb --gamma_scale {scale} {learning}"
    for scale, learning in product((10, 100, 1000), ("-l 0.5", "--coin"))
]


def terms_for(task: Task) -> Callable[[dict[str, Any]], str]:
    """Vowpal Wabbit gets words, ids as tags, and numbers standardised over the whole task."""
    numbers = defaultdict(list)
    for context in task.contexts:
        for name, value in flatten(context).items():
            if type(value) in (int, float):
                numbers[name].append(value)
    moments = {name: (np.mean(some), np.std(some) or 1) for name, some in numbers.items()}

    def terms(context: dict[str, Any]) -> str:
        found = []
        for name, value in flatten(context).items():
            if type(value) in (int, float):
                found.append(f"{name}:{(value - moments[name][0]) / moments[name][1]:.5g}")
            else:
                tags = value if isinstance(value, list) else words_of(str(value))
                found += [f"{name}={tag}" for tag in tags]
        return " ".join(found)

    return terms


def score(task: Task, contestant: Contestant, seed: int) -> float:
    """The mean reward of the second half of the visits, on the task's scale."""
    random, earned, arms = np.random.default_rng(seed), [], {arm: {} for arm in task.arms}
    least, span = min(task.rewards.min(), 0), np.ptp(np.append(task.rewards, 0))
    for start in range(0, len(task.contexts), ROUND):
        contexts, table = task.contexts[start : start + ROUND], task.rewards[start : start + ROUND]
        probabilities = contestant.probabilities([Visit(one, arms, table[0]) for one in contexts])
        each, played = np.arange(len(contexts)), draw_each(probabilities, random)
        contestant.learn(played, probabilities[each, played], (table[each, played] - least) / span)
        earned += table[each, played].tolist()
    zero, one = task.scale
    return float((np.mean(earned[len(earned) // 2 :]) - zero) / (one - zero))


def _scores(settings: Sequence[str], name_and_seed: tuple[str, int]) -> list[float]:
    task, seed = read_task(name_and_seed[0]), name_and_seed[1]
    theirs = partial(VowpalWabbit, terms=terms_for(task))
    return [score(task, (Propense if one in OURS else theirs)(one), seed) for one in settings]


def main(
    tasks: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: int = 3,
    vowpal_wabbit: bool = True,
    processes: int = 2,
) -> None:
    compare(_scores, tasks or list(scales()), seeds, VW_GRID * vowpal_wabbit, processes)


if __name__ == "__main__":
    typer.run(main)
