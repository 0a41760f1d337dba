"""Which of a person's decisions each of their events counts for, in one experiment."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from propense.domain.decision import closing_time_us

# An event may overtake the activation of its decision, so it waits this long before it goes to an
# earlier one.
GRACE_US = 500_000
MATCHED, NOT_SHOWN = "matched", "not_shown"
_SECOND_US = 1_000_000

# For each name of event: what it is added to, which is a metric or REWARD, with its multiplier.
Targets = Mapping[str, Mapping[str, float]]


class IndexedVisit(NamedTuple):
    """One of a unit's decisions, as the experiment's index of units has it."""

    token: bytes
    decided_us: int
    version: int
    is_shown: bool  # False for a deferred one, until its activation has been found
    arms: Sequence[str]
    holdout_place: bytes = b""  # see Holdout.place_of

    @property
    def closes_us(self) -> int:
        return closing_time_us(self.token)


class Note(msgspec.Struct, array_like=True):
    """What an experiment remembers of an event."""

    mark: bytes
    time_us: int
    received_us: int
    name: str
    value: float
    item: str | None
    counted_as: str | None = None  # a field of EventCounts; a refusal by Redis stands as MATCHED
    credited: dict[str, tuple[bytes, str]] = {}  # each target's decision and arm
    is_public: bool = False  # If so, a decision takes only one of its name.


class Credit(NamedTuple):
    target: str
    token: bytes
    arm: str
    value: float


class Verdict(NamedTuple):
    """What is to be done about one event, and how its count in the status moves."""

    note: Note
    credits: list[Credit]
    was_counted_as: str | None


class _Match(NamedTuple):
    why: str | None  # None while it is too soon to say
    token: bytes = b""
    arm: str = ""


def attribute(
    notes: Sequence[Note],
    visits: Sequence[IndexedVisit],
    targets: Targets,
    arms: Container[str],
    now_us: int,
) -> Iterator[Verdict]:
    """Matches each note that is not yet credited, and updates it. Both lists are in time order.

    An event that matches nothing is tried again whenever this is called, since a merge, an
    activation or an earlier purchase may have come since. An item outside `arms` is ignored.
    """
    for note in notes:
        credits, reasons, before = [], [], note.counted_as
        for target, multiplier in targets.get(note.name, {}).items():
            if target in note.credited:
                continue
            if (value := note.value * multiplier) < 0:
                match = _undone_by(note, notes, target, targets)
            else:
                match = _shown_before(note, visits, note.item in arms, now_us)
            reasons.append(match.why)
            if match.why == MATCHED:
                note.credited[target] = match.token, match.arm
            # A late value is sent too, once, to be counted among those that a verdict has lost.
            if match.why == MATCHED or (match.token and not before):
                credits.append(Credit(target, match.token, match.arm, value))
        if reasons and before != MATCHED:
            note.counted_as = MATCHED if MATCHED in reasons else before or reasons[0]
        if credits or note.counted_as != before:
            yield Verdict(note, credits, before)


def _shown_before(note: Note, visits: Sequence[IndexedVisit], by_item: bool, now_us: int) -> _Match:
    earlier = [one for one in visits if one.decided_us <= note.time_us]
    if note.time_us % _SECOND_US == 0 and not any(one.closes_us > note.time_us for one in earlier):
        # A time in whole seconds may stand for any moment of that second.
        until_us = min(note.time_us + _SECOND_US, note.received_us)
        earlier = [one for one in visits if one.decided_us < until_us]
    fitting = [one for one in earlier if not by_item or note.item in one.arms]
    shown = next((one for one in reversed(fitting) if one.is_shown), None)
    is_open = shown is not None and shown.closes_us > note.time_us
    if fitting and not fitting[-1].is_shown and fitting[-1].closes_us > note.time_us:
        if now_us < note.received_us + GRACE_US:
            return _Match(None)
        if not is_open:
            return _Match(NOT_SHOWN)
    if shown is None:
        return _Match("item_not_shown" if earlier and not fitting else "no_decision")
    arm = note.item if by_item and note.item else shown.arms[0]
    return _Match(MATCHED if is_open else "late", shown.token, arm)


def _undone_by(refund: Note, notes: Sequence[Note], target: str, targets: Targets) -> _Match:
    positives = [
        one
        for one in notes
        if one.value * targets.get(one.name, {}).get(target, 0) > 0
        and one.time_us <= refund.time_us
    ]
    of_item = [one for one in positives if refund.item and one.item == refund.item]
    if positives and (latest := (of_item or positives)[-1]):
        if target in latest.credited:
            return _Match(MATCHED, *latest.credited[target])
        if latest.counted_as is None:
            return _Match(None)
    return _Match("nothing_to_undo")
