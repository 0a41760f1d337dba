"""Personalizer's request bodies, as ours. Like it, we ignore unknown fields and letter case."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from propense.domain import limits
from propense.domain.errors import RequestError
from propense.domain.experiment import RecurringArms
from propense.domain.messages import ChooseRequest, RewardRequest
from propense.domain.personalizer import is_feature_list, merged_features
from propense.domain.validation import load_json, validated

Fields = dict[str, Any]

_MOST_CACHED_BYTES = 32 * 1024


def fields_in(body: bytes) -> Fields:
    return _folded(load_json(body), "body")


def _folded(value: Any, field: str) -> Fields:
    if type(value) is not dict:
        raise RequestError(f"{field}: expected an object")
    return {name.lower(): one for name, one in value.items()}


def _objects(value: Any, field: str, most: int) -> list[Fields]:
    if type(value) is not list or not 0 < len(value) <= most:
        raise RequestError(f"{field}: expected a list of 1 to {most} objects")
    return [_folded(one, f"{field}.{place}") for place, one in enumerate(value)]


def _features(value: Any, field: str) -> Fields:
    if value is None:
        return {}
    if not is_feature_list(value):
        raise RequestError(f'{field}: expected a list of objects, such as [{{"tier": "gold"}}]')
    return merged_features(value)


def rank_request(loop: str, fields: Fields, new_ids: Iterator[bytes], slots: bool) -> ChooseRequest:
    """The request of a rank. Its `key` is the event's id, which is made if there is none."""
    event_id = fields.get("eventid")
    ours = {
        "experiment": loop,
        "context": _features(fields.get("contextfeatures"), "contextFeatures"),
        "key": next(new_ids).hex() if event_id in (None, "") else event_id,
        "deferred": fields.get("deferactivation"),
        "exclude": fields.get("excludedactions"),
        "slots": _slots(fields.get("slots")) if slots else None,
    }
    request = validated(ChooseRequest, ours)
    actions = to_json(fields.get("actions"))
    arms = (_cached_arms if len(actions) <= _MOST_CACHED_BYTES else _arms)(actions)
    excluded = set(request.exclude or ())
    if slots:
        _check_baselines(request, set(arms.ids) - excluded)
    baseline = next((arm for arm in arms.ids if arm not in excluded), None)
    vars(request).update(arms=arms, baseline=baseline)  # Both are checked already.
    return request


def _arms(actions: bytes) -> RecurringArms:
    arms = [
        {"id": one.get("id"), "features": _features(one.get("features"), f"actions.{at}.features")}
        for at, one in enumerate(_objects(from_json(actions), "actions", limits.ARMS))
    ]
    return RecurringArms(validated(ChooseRequest, {"experiment": "any", "arms": arms}).arms or ())


# Each rank brings all the actions with their features, and most bring the same as the last.
_cached_arms = lru_cache(maxsize=128)(_arms)


def _slots(value: Any) -> list[Fields]:
    return [
        {
            "id": one.get("id") or "",  # which is refused, where None would be numbered
            "features": _features(one.get("features"), f"slots.{at}.features"),
            "exclude": one.get("excludedactions"),
            "baseline": one.get("baselineaction"),
        }
        for at, one in enumerate(_objects(value, "slots", limits.SLOTS))
    ]


def _check_baselines(request: ChooseRequest, free: set[str]) -> None:
    for at, slot in enumerate(request.listed_slots):
        if slot.baseline not in free or slot.baseline in (slot.exclude or ()):
            raise RequestError(
                f"slots.{at}.baselineAction: expected one of the actions that is not excluded, "
                "and is no other slot's baseline"
            )
        free.discard(slot.baseline)


def reward_requests(
    loop: str, event_id: str, fields: Fields, request_id: str, slots: bool
) -> list[RewardRequest]:
    """A request for each reward. Where a client retries under one `request_id`, it counts once."""
    requests = []
    listed = _objects(fields.get("reward"), "reward", limits.REWARDS) if slots else [fields]
    for at, one in enumerate(listed):
        if type(value := one.get("value")) not in (int, float):
            raise RequestError(f"{f'reward.{at}.' if slots else ''}value: expected a number")
        ours = {"experiment": loop, "key": event_id, "reward": value}
        request = validated(RewardRequest, ours | {"slot": one.get("slotid")})
        if request_id:
            request.reward_id = f"{request_id[:128]} {at} {request.reward}"
        requests.append(request)
    return requests
