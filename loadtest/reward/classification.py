"""Mean reward over one shuffled pass of labelled CSV files: our contextual policies beside Vowpal
Wabbit (the `bench` extra) and a textbook LinUCB. Every learner meets the same shuffles."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from vowpalwabbit import Workspace

from propense.cli.terminal import plain_errors, progress
from propense.log.read.labelled import read_labelled
from propense.simulation.engine import simulate
from propense.simulation.environments import Dataset
from propense_policies.sampler import draw_each

SEED = 0
OURS = ["auto", "linucb", "lints", "squarecb"]
SQUARECB_SETTINGS = ["--squarecb", "--squarecb --gamma_scale 1000"]


def standardised(contexts: list[dict]) -> np.ndarray:
    """Numbers get the whole file's mean and deviation, and each text value a column of 0 or 1."""
    table = pd.DataFrame(contexts)
    numeric = table.select_dtypes("number").columns
    table[numeric] = ((table[numeric] - table[numeric].mean()) / table[numeric].std()).fillna(0)
    return pd.get_dummies(table).to_numpy(float)


def plain_linucb(features: np.ndarray, labels: np.ndarray, arms: int, random) -> float:
    """Disjoint LinUCB with α 0.5 and ridge 1 (Li, Chu, Langford and Schapire, 2010)."""
    vectors = np.column_stack([np.ones(len(features)), features])
    inverses = np.tile(np.eye(vectors.shape[1]), (arms, 1, 1))
    moments = np.zeros((arms, vectors.shape[1]))
    earned = 0
    for x, label in zip(vectors, labels, strict=True):
        solved = inverses @ x
        scores = np.vecdot(solved, moments) + 0.5 * np.sqrt(solved @ x)
        arm = random.choice(np.flatnonzero(scores == scores.max()))
        inverses[arm] -= np.outer(solved[arm], solved[arm]) / (1 + solved[arm] @ x)
        moments[arm] += (arm == label) * x
        earned += arm == label
    return earned / len(labels)


def vowpal_wabbit(
    options: str, features: np.ndarray, labels: np.ndarray, arms: int, random
) -> float:
    workspace = Workspace(f"--cb_explore_adf -q ca --quiet {options}")
    actions = [f"|a arm{arm}" for arm in range(arms)]
    earned = 0
    for x, label in zip(features, labels, strict=True):
        shared = "shared |c " + " ".join(f"f{i}:{x[i]:.6g}" for i in np.flatnonzero(x))
        probabilities = np.array(workspace.predict([shared, *actions]))
        arm = int(draw_each(probabilities, random))
        reward = int(arm == label)
        labelled = actions.copy()
        labelled[arm] = f"0:{-reward}:{probabilities[arm]} {actions[arm]}"
        workspace.learn([shared, *labelled])
        earned += reward
    workspace.finish()
    return earned / len(labels)


# A column shows the best of its settings.
RIVALS: dict[str, list[Callable[..., float]]] = {
    "VW, ε 0.05": [partial(vowpal_wabbit, "--epsilon 0.05")],
    "VW, SquareCB": [partial(vowpal_wabbit, options) for options in SQUARECB_SETTINGS],
    "Plain LinUCB": [plain_linucb],
}


def mean_rewards(path: Path, seeds: int) -> list[float]:
    dataset, table = Dataset(path, "label"), read_labelled(path, "label")
    with progress(f"{path.stem}, Propense") as show:
        ours = simulate(dataset, OURS, runs=seeds, seed=SEED, progress=show)
    rewards = [result.mean_reward.mean for result in ours.policies]
    features, shuffles = standardised(table.contexts), dataset.visitors(SEED, range(seeds)).T
    for name, settings in RIVALS.items():
        earned = np.zeros((len(settings), seeds))
        with progress(f"{path.stem}, {name}") as show:
            for done, (setting, run) in enumerate(np.ndindex(earned.shape), 1):
                order, random = shuffles[run], np.random.default_rng([SEED, run])
                earned[setting, run] = settings[setting](
                    features[order], table.labels[order], len(table.classes), random
                )
                show(done / earned.size)
        rewards.append(earned.mean(axis=1).max())
    return rewards


def main(files: list[Path], seeds: int = 3) -> None:
    with plain_errors():
        rows = {path.stem: mean_rewards(path, seeds) for path in files}
    headings = ["Data", *(f"`{spec}`" for spec in OURS), *RIVALS]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for name, rewards in rows.items():
        print(f"| {name} | {' | '.join(f'{reward:.3f}' for reward in rewards)} |")


if __name__ == "__main__":
    typer.run(main)
