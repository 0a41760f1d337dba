"""Personalizer's request bodies, as ours. Like it, we ignore unknown fields and letter case."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from propense.domain import limits
from propense.domain.errors import RequestError
from propense.domain.experiment import RecurringArms, RequestArm, each_once
from propense.domain.messages import ChooseRequest, RankRequest, RewardRequest
from propense.domain.personalizer import is_feature_list, merged_features
from propense.domain.validation import load_json, validated

Fields = dict[str, Any]

_MOST_CACHED_BYTES, _MOST_CACHED_ARM_BYTES = 32 * 1024, 2 * 1024
_RENAMED = {"deferactivation": "deferred", "excludedactions": "exclude"}
_OF_A_RANK = {"eventid", "contextfeatures", "slots", *_RENAMED}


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


def rank_request(
    loop: str, body: bytes, new_ids: Iterator[bytes], slots: bool
) -> tuple[ChooseRequest, RecurringArms]:
    """A rank's request and arms. Its `key` is the event's id, which is made if there is none."""
    try:
        unparsed = {name.lower(): one for name, one in _split_object(body).items()}
    except (ValueError, RecursionError) as error:
        raise RequestError(f"body: expected a JSON object: {str(error)[:200]}") from None
    fields = {name: load_json(bytes(one)) for name, one in unparsed.items() if name in _OF_A_RANK}
    event_id = fields.get("eventid")
    ours = {
        "experiment": loop,
        "context": _features(fields.get("contextfeatures"), "contextFeatures"),
        "key": next(new_ids).hex() if event_id in (None, "") else event_id,
    }
    ours |= {name: fields[theirs] for theirs, name in _RENAMED.items() if theirs in fields}
    if slots:
        ours["slots"] = _slots(fields.get("slots"))
    request = validated(ChooseRequest if slots else RankRequest, ours)
    actions = bytes(unparsed.get("actions", b"[]"))
    arms = (_cached_arms if len(actions) <= _MOST_CACHED_BYTES else _arms)(actions)
    free = arms.ids
    if excluded := set(request.exclude or ()):
        free = [arm for arm in free if arm not in excluded]
    if slots:
        _check_baselines(request, set(free))
    vars(request).update(arms=arms, baseline=free[0] if free else None)  # Both are checked already.
    return request, arms


def _arms(actions: bytes) -> RecurringArms:
    listed = _split_list(actions) if actions[:1] == b"[" else []
    if not 0 < len(listed) <= limits.ARMS:
        raise RequestError(f"actions: expected a list of 1 to {limits.ARMS} objects")
    arms: list[RequestArm] = []
    try:
        for action in map(bytes, listed):
            arms.append((_cached_arm if len(action) <= _MOST_CACHED_ARM_BYTES else _arm)(action))
    except RequestError as error:
        place = f"actions.{len(arms)}"
        raise RequestError(f"{place}.{error}".replace(f"{place}.body", place)) from None
    try:
        return RecurringArms(each_once(arms))
    except ValueError as error:
        raise RequestError(f"actions: {error}") from None


def _arm(action: bytes) -> RequestArm:
    fields = fields_in(action)
    features = _features(fields.get("features"), "features")
    return validated(RequestArm, {"id": fields.get("id"), "features": features})


# Each rank brings all its actions with their features, and most have been seen before, often as
# the very same list. So they are known by their text, and only new ones are parsed.
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_cached_arms = lru_cache(maxsize=128)(_arms)
_cached_arm = lru_cache(maxsize=2048)(_arm)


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
