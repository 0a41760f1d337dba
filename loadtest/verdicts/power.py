"""How often a real lift of 1.6 points is found, and how wide the intervals are beside those of
vw-estimators (the `bench` extra)."""

import numpy as np
import typer
from estimators.bandits import cs
from rich.progress import track

from harness.simulated_logs import fixed_log
from propense import evaluate

RATES = np.array([0.04, 0.04, 0.04, 0.04, 0.06])


def main(logs: int = 100, rows: int = 100_000) -> None:
    found, widths = [], []
    for seed in track(range(logs), "Logs"):
        log = fixed_log(np.full(5, 0.2), RATES, rows, seed)
        [full] = evaluate(log, "always:4").policies
        [bare] = evaluate(log.select(["arm", "propensity", "reward"]), "always:4").policies
        theirs = cs.Interval()
        for arm, reward in zip(log["arm"].to_pylist(), log["reward"].to_pylist(), strict=True):
            theirs.add_example(p_log=0.2, r=reward, p_pred=float(arm == "4"))
        low, high = theirs.get(alpha=0.05)
        found.append([result.verdict == "better" for result in (full, bare)])
        ours = (full.lift, full.value, bare.lift, bare.value)
        widths.append([*(estimate.high - estimate.low for estimate in ours), high - low])

    better, width = np.mean(found, axis=0), np.mean(widths, axis=0)
    print("| Evaluator | `better` | Width, lift | Width, value |\n|---|---|---|---|")
    print(f"| Propense | {better[0]:.0%} | {width[0]:.4f} | {width[1]:.4f} |")
    print(f"| Propense, propensities only | {better[1]:.0%} | {width[2]:.4f} | {width[3]:.4f} |")
    print(f"| vw-estimators | | | {width[4]:.4f} |")


if __name__ == "__main__":
    typer.run(main)
