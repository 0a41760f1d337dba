"""The fields in which a bucket keeps what became of its decisions.

A bucket names a record by its token. Every other field is a prefix and the token:

- `a` is the activation.
- `r` is an outcome. All but the first slot's reward go on with the slot's place and any metric.
- `c`, the slot's place and any metric, is the change that this outcome made to its stay.

rewarding.lua also keeps its receipts and counts there, and storing.lua the bucket's size.
"""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.json import encode as to_json

from propense.domain.decision import REWARD, TOKEN_BYTES, Decision, Offer, Outcome, StayChange
from propense.domain.experiment import blank_values
from propense.domain.stays import Origin

_OUTCOME_PREFIX, _ACTIVATION_PREFIX, _CHANGE_PREFIX = b"r", b"a", b"c"
_NAME_BYTES = 1 + TOKEN_BYTES
# What counts, and a nonce by which a resent write knows its own. If that was clipped, the raw
# value follows.
_OUTCOME = struct.Struct("<d8s")
# A nonce, the time, and whether it was a repeat. The token of its stay's draw may follow.
_ACTIVATION = struct.Struct("<8sd?")
_CHANGE = struct.Struct("<ddd")


def pack_reward(value: float, nonce: bytes) -> bytes:
    return _OUTCOME.pack(value, nonce)


def token_of(field: bytes) -> bytes:
    """The token of the decision that a bucket's field is about."""
    return field if len(field) == TOKEN_BYTES else field[1:_NAME_BYTES]


class Outcomes:
    """What a bucket's fields say of its decisions' outcomes."""

    def __init__(self, bucket: Mapping[bytes, bytes]) -> None:
        self._bucket = bucket
        # Both by a token and a slot's place, and then by metric.
        self._metrics: defaultdict[bytes, dict[str, float]] = defaultdict(dict)
        self._changes: defaultdict[bytes, dict[str, StayChange]] = defaultdict(dict)
        end = _NAME_BYTES + 1
        for name, record in bucket.items():
            if len(name) > end and name.startswith(_OUTCOME_PREFIX):
                self._metrics[name[1:end]][name[end:].decode()] = _OUTCOME.unpack_from(record)[0]
            elif len(name) >= end and name.startswith(_CHANGE_PREFIX):
                self._changes[name[1:end]][name[end:].decode()] = StayChange(
                    *_CHANGE.unpack(record)
                )

    def as_shown(self, page: Sequence[Decision]) -> Sequence[Decision]:
        """A deferred page as a repeat, if its unit had seen its arms when it was activated."""
        activation = self._bucket.get(_ACTIVATION_PREFIX + page[0].token)
        if activation is None:
            return page
        is_repeat, draw = _ACTIVATION.unpack_from(activation)[2], activation[_ACTIVATION.size :]
        if is_repeat:
            page = [one._replace(source="repeat") for one in page]
        if draw:
            page = [one._replace(draw_id=one._replace(token=draw).decision_id) for one in page]
        return page

    def of(self, decision: Decision, place: int) -> Outcome:
        name = _OUTCOME_PREFIX + decision.token
        record = self._bucket.get(name + bytes([place]) if place else name)
        found = self._metrics and self._metrics.get(decision.token + bytes([place]))
        metrics = to_json(dict(sorted(found.items()))) if found else b"{}"
        shown = not decision.deferred or _ACTIVATION_PREFIX + decision.token in self._bucket
        if record is None:
            return Outcome(decision.default_reward, False, shown, metrics)
        unclipped = struct.unpack("<d", record[-8:])[0] if len(record) > _OUTCOME.size else None
        return Outcome(_OUTCOME.unpack_from(record)[0], True, shown, metrics, unclipped)

    def of_sticky(self, page: Sequence[Decision], offer: Offer) -> list[Outcome]:
        """The outcomes of a sticky unit's page, with what each slot added to its stay."""
        own = [self.of(one, place) for place, one in enumerate(page)]
        changes = [self._changes.get(page[0].token + bytes([at]), {}) for at in range(len(page))]
        has_values = any(one.rewarded or one.metrics != b"{}" for one in own)
        is_in_stay = Origin.of(page[0]) and own[0].shown and page[0].source != "holdout"
        if not is_in_stay or (has_values and not any(changes)):
            return own
        # A stay's outcomes start from what counts while nothing is reported. The draw adds that.
        starts = {REWARD: page[0].default_reward, **blank_values(offer.metric_definitions)}
        if page[0].source != "drawn":
            starts = dict.fromkeys(starts, 0.0)
        found = []
        for outcome, some in zip(own, changes, strict=True):
            added = {name: starts[name] + some[name].raw for name in sorted(some)}
            reward = added.pop(REWARD, starts[REWARD])
            found.append(
                outcome._replace(stay_reward=reward, stay_metrics=to_json(added), stay_changes=some)
            )
        return found
