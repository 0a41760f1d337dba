"""The DSJSON events of Vowpal Wabbit and Azure Personalizer, as records with our fields."""

import math
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NoReturn

from propense.domain.errors import LogError
from propense.domain.personalizer import is_feature_list, merged_features
from propense.log.importers.action_names import action_names, kept_apart, merge_copies
from propense.log.importers.apprentice import Stretches, baseline_of
from propense.log.importers.logging_only import LoggingOnly
from propense.log.importers.records import Record, refuse_mappings
from propense.log.read.files import LogFile
from propense.log.read.header import fold
from propense.log.read.query import Query, how_to_ignore
from propense.log.read.selection import Selection
from propense.log.values.refusals import refusal
from propense_policies.features.fields import is_finite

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
    "slot": "c._slots",
    "slot_features": "c._slots",
}
CHECKPOINT = re.compile(r'\s*\[?\s*\{\s*"_checkpoint')

_LABELS = {"_labelIndex", "_label_probability", "_label_cost", "_label_ca", "_outcomes"}
_SIGN = re.compile(r'"(?:_label\w*|_multi|_outcomes|RewardValue|_checkpoint\w*)"\s*:')
_MADE_UP_ID = re.compile(r"[0-9a-fA-F-]{32,}\d*")  # which a slot gets anew in each event
_DEEPEST = 32  # as for any features
_EXPECTED_COST = "expected a finite number, which is minus the reward"


def looks_like_dsjson(head: str) -> bool:
    """Whether the start of a file has the keys of DSJSON."""
    return bool((head.lstrip()[:1] == "{" or CHECKPOINT.match(head)) and _SIGN.search(head))


def is_dsjson(first: Record, query: Query) -> bool:
    """Whether a file's first record is an event, and not a record with our own fields."""
    if {fold(query.name_of(field)) for field in query.required} <= set(map(fold, first)):
        return False
    context = first.get("c")
    return (
        not _LABELS.isdisjoint(first)
        or (isinstance(context, dict) and "_multi" in context)
        or {"RewardValue", "EventId"} <= first.keys()
    )


class _Object:
    """An event, or one of its slots' outcomes, with refusals that name the line and the key."""

    def __init__(self, fields: Record, place: str) -> None:
        self.fields, self.place, self.get = fields, place, fields.get

    def refuse(self, key: str, advice: str) -> NoReturn:
        raise refusal(self.place, key, self.get(key), advice)

    def number(self, key: str, advice: str) -> float:
        if type(self.get(key)) is bool or not is_finite(self.get(key)):
            self.refuse(key, advice)
        return float(self.fields[key])


class EventReader:
    """Reads the events of one file."""

    def __init__(self, file: LogFile, selection: Selection) -> None:
        self._source, self._query, self._skipped = (
            str(file.path),
            selection.query,
            selection.skipped,
        )
        refuse_mappings(self._source, "DSJSON", self._query)
        self._apprentice = Stretches(file, selection.in_apprentice_mode)
        selection.in_apprentice_mode = self._apprentice.at_end
        self._logging_only = LoggingOnly(file, selection.baseline_surprise)
        selection.baseline_surprise = self._logging_only.at_end

    def decisions(self, line: int, fields: Record) -> list[Record]:
        """A record for the event or for each of its slots, or none if it is to be skipped."""
        if "RewardValue" in fields and "c" not in fields and _LABELS.isdisjoint(fields):
            return []
        event = _Object(fields, f"{self._source}, line {line}")
        shared = fields["c"] if isinstance(fields.get("c"), dict) else {}
        if "_label_ca" in fields or "_label_ca" in shared:
            _refuse_kind(event, "_label_ca", "a continuous action")
        if why := _why_skipped(event, shared):
            self._skipped[why] += 1
            return []
        actions: Any = shared.get("_multi")
        if not is_feature_list(actions):
            event.refuse("c", 'expected an object whose "_multi" lists the actions, each an object')
        names = action_names(list(map(_tag_of, actions)), actions)
        arms, kept = kept_apart(names), 1 - (fields.get("pdrop") or 0.0)
        if "_outcomes" in fields or "_slots" in shared:
            labels = list(self._slots(event, shared, arms))
        else:
            labels = [(event, self._only_choice(event, arms, kept))]

        common = self._common(fields, shared, arms) | {"weight": 1 / kept}
        common["logging_only"] = line in self._logging_only
        if line in self._apprentice:
            for slot, (label, decision) in enumerate(labels):
                _as_shown(decision, label, arms, baseline_of(fields, slot))
        if arms != names:
            for _, decision in labels:
                self._join_copies(decision, dict(zip(arms, names, strict=True)))
        return [common | decision for _, decision in labels]

    def _join_copies(self, decision: Record, name_of: dict[str, str]) -> None:
        if self._query.to_teach:  # Teaching weighs no row, so it needs no probability.
            decision |= {"arm": (name := name_of[decision["arm"]]), "arms": [name]}
            decision.pop("probabilities", None)
        elif self._query.name_of("probabilities") and is_finite(decision["propensity"]):
            merge_copies(decision, name_of)

    def _only_choice(self, event: _Object, arms: list[str], kept: float) -> Record:
        chosen: Any = event.get("_labelIndex")
        if type(chosen) not in (int, float) or chosen not in range(len(arms)):
            advice = f"expected the chosen action's position, from 0 to {len(arms) - 1}"
            event.refuse("_labelIndex", advice)
        advice = "expected the probability of the chosen action"
        chosen, propensity = int(chosen), event.number("_label_probability", advice)
        decision = {"arm": arms[chosen], "arms": arms, "reward": _reward(event, "_label_cost")}
        if listed := _in_order_of_actions(event.get("a"), event.get("p"), range(1, len(arms) + 1)):
            decision["probabilities"] = listed
            # Some writers multiply the label by the chance of being kept, which the weight covers.
            own = listed[chosen]
            if kept < 1 and is_finite(own) and math.isclose(own * kept, propensity, rel_tol=1e-4):
                propensity = own
        elif "p" in event.fields and self._query.wants("probabilities"):
            advice = f"expected different actions from 1 to {len(arms)}, one for each entry of 'p'"
            event.refuse("a", advice + how_to_ignore("probabilities"))
        return decision | {"propensity": propensity}

    def _slots(
        self, event: _Object, shared: Record, arms: list[str]
    ) -> Iterator[tuple[_Object, Record]]:
        outcomes: Any = event.get("_outcomes")
        if any("_slot_id" in action for action in shared["_multi"]):
            _refuse_kind(event, "_slot_id", "a slate, whose slots share one reward")
        if not (outcomes and is_feature_list(outcomes)):
            event.refuse("_outcomes", "expected a list with an object for each slot")
        slots = shared.get("_slots", [{}] * len(outcomes))
        if not (is_feature_list(slots) and len(slots) == len(outcomes)):
            event.refuse("_outcomes", "expected one for each object in the list c._slots")
        # A later slot's probabilities are given the earlier ones, so they cannot weigh its arm.
        count = len(slots) if self._query.to_teach else 1
        self._skipped["later_slot"] += len(slots) - count
        for at in range(count):
            outcome = _Object(outcomes[at], f"{event.place}, slot {at}")
            included: list[Any] = []
            slot = _without_included(slots[at], included)
            if not all(_are_actions(one, range(len(arms))) for one in included):
                advice = f"expected a list of actions from 0 to {len(arms) - 1}"
                raise refusal(outcome.place, "_inc", included[-1], advice)
            decision = _slot_choice(outcome, {*chain(*included)}, arms)
            decision |= _slot_columns(_slot_id(slot, at), "drawn")
            if self._query.wants("context"):
                decision["slot_features"] = self._features(slot, *slot)
            yield outcome, decision

    def _common(self, event: Record, shared: Record, arms: list[str]) -> Record:
        query = self._query
        common = {name: event[name] for name in query.probability_columns if name in event}
        for field in ("timestamp", "decision_id"):
            if event.get(KEYS[field]) is not None:
                common[field] = event[KEYS[field]]
        if query.wants("context"):
            common["context"] = self._features(shared, "FromUrl")
        if query.wants("arm_features"):
            features = (self._features(action, "j") for action in shared["_multi"])
            common["arm_features"] = dict(zip(arms, features, strict=True))
        return common

    def _features(self, example: Record, *wrappers: str) -> Record:
        """The example without its instructions and labels, whose keys start with an underscore.

        Personalizer puts a request's features under one of the `wrappers`. A policy that is taught
        must know them by the names that live requests give them.
        """
        own = {key: value for key, value in example.items() if key[:1] != "_" or key == "_text"}
        if not self._query.to_teach:
            return own
        lists = [own.pop(name) for name in wrappers if is_feature_list(own.get(name))]
        if isinstance(made := own.get("i"), dict) and made.keys() == {"constant", "id"}:
            del own["i"]
        return own | merged_features(one for objects in lists for one in objects)


def _refuse_kind(event: _Object, key: str, kind: str) -> NoReturn:
    raise LogError(
        f"{event.place}: {key!r} marks a decision with {kind}; Propense evaluates only the choice "
        "of actions from a list, each with a reward of its own"
    )


def _why_skipped(event: _Object, shared: Record) -> str | None:
    if event.get("_skipLearn") is not None and type(event.get("_skipLearn")) is not bool:
        event.refuse("_skipLearn", "expected true or false")
    if event.get("_skipLearn"):
        return "skip_learn"
    if isinstance(event.get("c"), dict) and shared.get("_multi") in (None, []):
        return "no_actions"
    advice = "expected the probability that the event was dropped, from 0 to 1"
    if event.get("pdrop") is not None and not 0 <= event.number("pdrop", advice) <= 1:
        event.refuse("pdrop", advice)
    return "dropped" if event.get("pdrop") == 1 else None


def _reward(label: _Object, key: str) -> float:
    return 0.0 - label.number(key, _EXPECTED_COST)


def _without_included(value: Any, found: list[Any], depth: int = 0) -> Any:
    """A slot without its `_inc` lists, which go to `found`. Microsoft's SDK nests them in `sj`."""
    if depth > _DEEPEST or type(value) not in (dict, list):
        return value
    if type(value) is list:
        items = ((one, _without_included(one, found, depth + 1)) for one in value)
        return [rest for one, rest in items if rest != {} or one == {}]
    if value.get("_inc") is not None:
        found.append(value["_inc"])
    return {k: _without_included(v, found, depth + 1) for k, v in value.items() if k != "_inc"}


def _slot_choice(outcome: _Object, included: set[int], arms: list[str]) -> Record:
    """A slot's decision. If it includes no action by name, all are eligible."""
    ranking, ranked = outcome.get("_a"), outcome.get("_p")
    is_whole = type(ranking) is list
    if not is_whole:
        ranking, ranked = [ranking], [ranked]
    listed = _in_order_of_actions(ranking, ranked, range(len(arms)))
    if not (ranking and ranked and listed):
        advice = f"expected different actions from 0 to {len(arms) - 1}, one for each entry of '_p'"
        outcome.refuse("_a", advice)
    allowed = {*ranking, *included} if included else None
    places = [place for place in range(len(arms)) if allowed is None or place in allowed]
    return {
        "arm": arms[int(ranking[0])],
        "propensity": ranked[0],
        "reward": _reward(outcome, "_label_cost"),
        "arms": [arms[place] for place in places],
    } | ({"probabilities": [listed[place] for place in places]} if is_whole else {})


def _slot_id(slot: Record, place: int) -> str:
    given = slot.get("_id")
    return given if type(given) is str and given and not _MADE_UP_ID.match(given) else str(place)


def _slot_columns(slot: str | None, source: str) -> Record:
    """The fields `slot`, `source` and `shown`, which are read only where a log has all three."""
    return {"slot": slot, "source": source, "shown": True}


def _as_shown(decision: Record, label: _Object, arms: list[str], baseline: Any) -> None:
    """Makes a decision of Apprentice mode into that of the baseline, with what it really earned."""
    if not _are_actions([baseline], range(len(arms))):
        raise refusal(label.place, "_ba", baseline, "expected each slot's baseline action")
    arm = arms[int(baseline)]
    decision |= {"arm": arm, "arms": [arm], "propensity": 1.0}
    decision |= _slot_columns(decision.get("slot"), "baseline")
    if "probabilities" in decision:
        decision["probabilities"] = [1.0]
    if "_original_label_cost" in label.fields:
        decision["reward"] = _reward(label, "_original_label_cost")


def _tag_of(action: Record) -> str:
    for key in ("_tag", "__aid"):
        if type(tag := action.get(key)) in (str, int) and tag != "":
            return str(tag)
    return ""


def _are_actions(listed: Any, numbers: range) -> bool:
    return type(listed) is list and all(type(n) in (int, float) and n in numbers for n in listed)


def _in_order_of_actions(ranking: Any, ranked: Any, numbers: range) -> list[Any] | None:
    """Each action's probability, 0 if it is not ranked. None if the lists do not fit together."""
    if not (_are_actions(ranking, numbers) and type(ranked) is list):
        return None
    by_action = dict(zip(ranking, ranked, strict=False))
    if not len(by_action) == len(ranking) == len(ranked):
        return None
    return [by_action.get(action, 0.0) for action in numbers]
