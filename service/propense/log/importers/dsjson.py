"""The DSJSON events of Vowpal Wabbit and Azure Personalizer, as records with our fields."""

import math
from collections.abc import Mapping
from typing import Any, NoReturn

from propense.domain.errors import LogError
from propense.log.chunk import refusal
from propense.log.query import REQUIRED_FIELDS, Query, fold, way_out
from propense_policies.features.fields import is_finite

Record = dict[str, Any]

SKIPPED = "DSJSON events that are marked _skipLearn or hold just a RewardValue"
# What a message calls each field.
KEYS = {
    "arm": "_labelIndex",
    "propensity": "_label_probability",
    "reward": "_label_cost",
    "arms": "c._multi",
    "probabilities": "p",
    "timestamp": "Timestamp",
    "decision_id": "EventId",
    "context": "c",
    "arm_features": "c._multi",
}
_LABELS = {"_labelIndex", "_label_probability", "_label_cost", "_label_ca", "_outcomes"}
_OTHER_PROBLEMS = {
    "_outcomes": "several slots (conditional contextual bandits or slates)",
    "_slots": "several slots (conditional contextual bandits or slates)",
    "_label_ca": "a continuous action",
}


def is_dsjson(first: Record, query: Query) -> bool:
    if {fold(query.name_of(field)) for field in REQUIRED_FIELDS} <= set(map(fold, first)):
        return False
    context = first.get("c")
    return (
        not _LABELS.isdisjoint(first)
        or (isinstance(context, dict) and "_multi" in context)
        or {"RewardValue", "EventId"} <= first.keys()
    )


def to_decisions(events: Mapping[int, Record], source: str, query: Query) -> dict[int, Record]:
    """The decisions by line number, without the events that are none to learn from."""
    if query.context_columns or any(query.columns.values()):
        raise LogError(
            f"{source} is DSJSON, whose fields and context are fixed; "
            "leave out --context and --column FIELD=NAME"
        )
    decisions = {
        line: _decision(event, f"{source}, line {line}", query) for line, event in events.items()
    }
    return {line: decision for line, decision in decisions.items() if decision}


def _decision(event: Record, place: str, query: Query) -> Record | None:
    def refuse(key: str, advice: str) -> NoReturn:
        raise refusal(place, key, event.get(key), advice)

    def number(key: str, advice: str) -> float:
        if type(event.get(key)) is bool or not is_finite(event.get(key)):
            refuse(key, advice)
        return float(event[key])

    if "RewardValue" in event and "c" not in event and _LABELS.isdisjoint(event):
        return None
    shared = event["c"] if isinstance(event.get("c"), dict) else {}
    for key, problem in _OTHER_PROBLEMS.items():
        if key in event or key in shared:
            raise LogError(
                f"{place}: {key!r} marks a decision with {problem}; "
                "Propense evaluates only the choice of one action from a list"
            )
    if event.get("_skipLearn") is not None and type(event["_skipLearn"]) is not bool:
        refuse("_skipLearn", "expected true or false")
    if event.get("_skipLearn"):
        return None

    actions = shared.get("_multi")
    if not (type(actions) is list and set(map(type, actions)) == {dict}):
        refuse("c", 'expected an object whose "_multi" lists the actions, each an object')
    arms = _arm_ids(actions)
    chosen: Any = event.get("_labelIndex")
    if type(chosen) not in (int, float) or chosen not in range(len(arms)):
        refuse("_labelIndex", f"expected the chosen action's position, from 0 to {len(arms) - 1}")
    chosen = int(chosen)
    propensity = number("_label_probability", "expected the probability of the chosen action")
    cost = number("_label_cost", "expected a finite number, which is minus the reward")
    kept = 1.0
    if event.get("pdrop") is not None:
        advice = "expected the probability that the event was dropped, from 0 to below 1"
        kept -= number("pdrop", advice)
        if not 0 < kept <= 1:
            refuse("pdrop", advice)

    decision = {name: event[name] for name in query.probability_columns if name in event}
    probabilities = _in_order_of_actions(event.get("a"), event.get("p"), len(arms))
    if probabilities:
        decision["probabilities"] = probabilities
        # Some writers multiply the label by the chance of being kept, which the weight covers.
        listed = probabilities[chosen]
        if kept < 1 and is_finite(listed) and math.isclose(listed * kept, propensity, rel_tol=1e-4):
            propensity = listed
    elif "p" in event and query.wants("probabilities"):
        refuse(
            "a",
            f"expected different actions from 1 to {len(arms)}, one for each entry of 'p'"
            + way_out("probabilities"),
        )
    decision.update(
        arm=arms[chosen], propensity=propensity, reward=0.0 - cost, arms=arms, weight=1 / kept
    )
    for field in ("timestamp", "decision_id"):
        if event.get(KEYS[field]) is not None:
            decision[field] = event[KEYS[field]]
    if query.wants("context"):
        decision["context"] = _features(shared)
    if query.wants("arm_features"):
        decision["arm_features"] = dict(zip(arms, map(_features, actions), strict=True))
    return decision


def _arm_ids(actions: list[Record]) -> list[str]:
    tags = [action.get("_tag") for action in actions]
    ids = [str(tag) for tag in tags if type(tag) in (str, int) and tag != ""]
    if len(set(ids)) == len(actions):
        return ids
    return [str(position) for position in range(1, len(actions) + 1)]


def _in_order_of_actions(ranking: Any, ranked: Any, count: int) -> list[Any] | None:
    """Each action's probability, 0 if it is not ranked. None if the lists do not fit together."""
    if not (type(ranking) is list and type(ranked) is list and len(ranking) == len(ranked)):
        return None
    if not all(
        type(action) in (int, float) and action in range(1, count + 1) for action in ranking
    ):
        return None
    by_action = dict(zip(ranking, ranked, strict=True))
    if len(by_action) < len(ranking):
        return None
    return [by_action.get(action, 0.0) for action in range(1, count + 1)]


def _features(example: Record) -> Record:
    """The example without its instructions and labels, whose keys start with an underscore."""
    return {key: value for key, value in example.items() if key[:1] != "_" or key == "_text"}
