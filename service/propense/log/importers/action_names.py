"""Arm ids for the actions of one Vowpal Wabbit example, whose tags may be missing or repeated."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from propense.log.importers.records import Record
from propense_policies.features.fields import is_finite


def action_names(tags: Sequence[str], actions: Sequence[Any]) -> list[str]:
    """Each action's tag, or its position from 1 if its tag is "". A name may repeat."""
    used = set(tags)
    # One tag on actions that differ names the example, and not any of them.
    if len(used) == 1 and any(action != actions[0] for action in actions):
        tags, used = [""] * len(tags), set()
    return [tag or _unused(str(place), used) for place, tag in enumerate(tags, 1)]


def kept_apart(names: list[str]) -> list[str]:
    """The names, with `tea#2` for the second `tea`."""
    if len(used := set(names)) == len(names):
        return names
    copies: Counter[str] = Counter()
    arms = []
    for name in names:
        copies[name] += 1
        arms.append(name if copies[name] == 1 else _unused(f"{name}#{copies[name]}", used))
    return arms


def _unused(name: str, used: set[str]) -> str:
    while name in used:
        name = f"#{name}"
    return name


def merge_copies(decision: Record, name_of: dict[str, str]) -> None:
    """Makes an action's copies into one arm, whose probability is the sum of theirs.

    Without every probability that sum is unknown, so the copies stay apart.
    """
    listed = decision.get("probabilities")
    if not (listed and all(is_finite(one) and one >= 0 for one in listed)):
        return
    sums: dict[str, float] = {}
    for arm, probability in zip(decision["arms"], listed, strict=True):
        sums[name_of[arm]] = sums.get(name_of[arm], 0) + probability
    chosen = name_of[decision["arm"]]
    if others := sums[chosen] - listed[decision["arms"].index(decision["arm"])]:
        # Adding to the label keeps any disagreement with the list, which validation refuses.
        decision["propensity"] = min(decision["propensity"] + others, 1.0)
    decision |= {"arm": chosen, "arms": list(sums)}
    decision["probabilities"] = [min(one, 1.0) for one in sums.values()]
