"""An experiment's configurations in Redis, each of which is kept as a version."""

import secrets
import struct
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from propense.domain import limits
from propense.domain.callers import ITSELF
from propense.domain.errors import (
    ConflictError,
    StaleVersionError,
    UnknownExperimentError,
    UnknownVersionError,
)
from propense.domain.experiment import Counts, ExperimentConfig, policy_checksum
from propense.domain.verdict import TrialVerdict
from propense.store import keys
from propense.store.audit_trail import AuditEntry, deliver_or_leave
from propense.store.experiments.history import history_keys
from propense.store.redis.link import Link
from propense.store.redis.script import Argument, Script, in_pieces, lua
from propense_policies.rules.base import Policy
from propense_policies.state.counts import ArmCounts
from propense_policies.state.summed import Summed

ABSENT = 0  # the version of an experiment that does not exist

_PUT = Script("experiments/put_experiment", lua("experiments/counts"))
_DELETE = Script("experiments/delete_experiment")
_LIVE = Script("experiments/live_version")
_COUNTS = struct.Struct("<ddd")
_VERSIONS_AT_ONCE = 20


class Version(NamedTuple):
    """One configuration of an experiment, with the time and the source of the change."""

    number: int
    at_us: int
    source: str
    config: ExperimentConfig
    evidence: TrialVerdict | None = None


class Stretch(BaseModel):
    """Versions over which some of an experiment's terms are known to have stayed the same."""

    since_version: int
    through_version: int


def with_evidence(source: str, verdict: TrialVerdict) -> str:
    """The source of a change that a trial's verdict led to."""
    return f"{source}\t{verdict.model_dump_json(exclude_computed_fields=True)}"


def without_evidence(source: str) -> str:
    return source.partition("\t")[0]


class Transition(NamedTuple):
    """What a new configuration does to the one before, and who has made it."""

    starts_trial: bool = False
    withdrawn: Sequence[Policy] = ()  # whose sticky units are to draw again
    changed: Sequence[str] = ()  # the fields
    actor: str = ITSELF.name


async def put_experiment(
    link: Link,
    name: str,
    config: ExperimentConfig,
    source: str,
    replaces: int | None = None,
    transition: Transition | None = None,
) -> tuple[Literal["created", "changed", "same"], int]:
    """Stores a configuration. Returns what that did, and the live version.

    With `replaces`, the live version must be that one.
    """
    # Listed first, so that no decision can exist where the archiver would not look.
    listings = [keys.EXPERIMENTS, *[keys.CONTEXTUAL] * config.is_contextual]
    listings += [keys.TAKING_EVENTS] * bool(config.event_targets)
    listings += [keys.ON_CATALOGUES] * bool(config.catalogue)
    for listing in listings:
        if not await link.one(("SISMEMBER", listing, name)):
            await _check_version(link, name, replaces)
            await link.one(("SADD", listing, name), durable=True)
    starts_trial, withdrawn, changed, actor = transition or Transition()
    action = "create" if replaces == ABSENT else without_evidence(source)
    times_s = config.longest_window_s, config.reward_window_s, config.remembers_units_s
    arguments: list[Argument] = [
        config.model_dump_json(),
        config.half_life_s * 1e6 if config.half_life_s else "",
        "" if replaces is None else replaces,
        source,
        struct.pack("<ddd", limits.VERSIONS, limits.VERSION_BYTES, limits.LEAST_VERSIONS),
        to_json(config.blank_values),
        struct.pack("<dddB", *(1e6 * time_s for time_s in times_s), bool(config.event_targets)),
        (config.sticky_s or 0) * 1e6,
        config.max_sticky_units,
        secrets.token_hex(8),
        "trial" if starts_trial else "1" if config.challenger or config.holdout else "",
        b"".join(policy_checksum(policy).to_bytes(4, "little") for policy in withdrawn),
        AuditEntry(actor=actor, action=action, experiment=name, changed=list(changed)).packed(),
        int(not config.treats_visitors_alike),
        to_json(config.count_caps) if config.count_caps else "",
        limits.REMEMBERED_ITEMS if config.catalogue else limits.REMEMBERED_ARMS,
        int(
            not config.state_types
            or bool(config.catalogue and config.state_types.isdisjoint([ArmCounts, Summed]))
        ),
    ]
    for arm, counts in config.initial_counts.items():
        arguments += arm, _packed(counts, *config.reward_range)
    used = [*keys.statistics(name), keys.versions(name), keys.key_sample(name), keys.outbox(name)]
    used += [keys.shift(name), keys.standing(name)]
    outcome, live = await link.one(_PUT(used, *arguments), durable=True)
    if outcome == b"stale":
        raise stale(name, int(live), replaces)
    if outcome == b"draining":
        raise ConflictError(
            f"name: the open decisions of the deleted {name!r} are being moved to the log, to free "
            "memory; try again once the archiver has done that"
        )
    if outcome == b"created":  # An archiver may have just unlisted it, as one that was deleted.
        await link.all([("SADD", listing, name) for listing in listings], durable=True)
    await deliver_or_leave(link, name)
    return outcome.decode(), int(live)


async def _check_version(link: Link, name: str, expected: int | None) -> None:
    number, born = await link.one(("HMGET", keys.meta(name), "version", "born"))
    if expected not in (None, live := int(number) if born else ABSENT):
        raise stale(name, live, expected)


def stale(name: str, live: int, expected: int | None) -> StaleVersionError:
    if expected == ABSENT:
        return StaleVersionError(f"name: an experiment named {name!r} already exists")
    found = "has been deleted" if live == ABSENT else f"is now at version {live}"
    return StaleVersionError(
        f"{name!r} {found}, and this change was made to version {expected}; look at it again"
    )


def _packed(counts: Counts, low: float, high: float) -> bytes:
    pulls, total = counts.pulls, counts.reward_sum
    squares = (low + high) * total - low * high * pulls  # as if every reward were at an end
    if counts.reward_sd is not None and pulls:
        squares = min(squares, pulls * counts.reward_sd**2 + total**2 / pulls)
    return _COUNTS.pack(pulls, total, squares)


async def live_version(link: Link, name: str) -> Version:
    if found := await link.one(_LIVE([keys.meta(name), keys.versions(name)])):
        return _unpacked(int(found[0]), found[1])
    raise UnknownExperimentError(name)


async def present_life(link: Link, name: str) -> list[Version]:
    """The versions that are kept of an experiment since it was last created, oldest first."""
    born, live = await link.one(("HMGET", keys.meta(name), "born", "version"))
    numbers = range(int(born), int(live) + 1) if born else range(0)
    if found := await read_versions(link, name, numbers[-limits.VERSIONS :]):
        return found
    raise UnknownExperimentError(name)


async def read_version(link: Link, name: str, number: int) -> Version:
    if found := await read_versions(link, name, range(number, number + 1)):
        return found[0]
    raise UnknownVersionError(
        f"version: {name!r} has no version {number}; GET /experiments/{name}/versions lists them"
    )


async def read_versions(link: Link, name: str, numbers: range) -> list[Version]:
    pieces = await link.all([("HMGET", keys.versions(name), *some) for some in in_pieces(numbers)])
    entries = [entry for piece in pieces for entry in piece]
    return [_unpacked(n, entry) for n, entry in zip(numbers, entries, strict=True) if entry]


def _unpacked(number: int, entry: bytes) -> Version:
    at_us, source, document = entry.split(b"\n", 2)
    source, _, verdict = source.partition(b"\t")
    evidence = TrialVerdict.model_validate_json(verdict) if verdict else None
    config = ExperimentConfig.model_validate_json(document)
    return Version(number, int(at_us), source.decode(), config, evidence)


async def first_alike(
    link: Link,
    name: str,
    live: Version,
    known: Stretch | None,
    terms_of: Callable[[ExperimentConfig], object],
) -> int:
    """The version since which these terms have been as they are in the live one."""
    first, terms = live.number, terms_of(live.config)
    while not (known and first == known.through_version):
        least = max(first - _VERSIONS_AT_ONCE, known.through_version if known else 0)
        for version in await read_versions(link, name, range(first - 1, least - 1, -1)):
            if terms_of(version.config) != terms:
                return first
            first = version.number
        if first > least:  # No earlier one is kept.
            return first
    return known.since_version


async def delete_experiment(link: Link, name: str, actor: str, expected: int | None = None) -> None:
    learned = [
        keys.parts(name),
        keys.part_changes(name),
        keys.staged_parts(name),
        keys.stale_parts(name),
        keys.examples(name),
        keys.taught(name),
        keys.shift(name),
        keys.trial(name),
        keys.holdout(name),
        keys.refusals(name),
        keys.lost(name),
        keys.standing(name),
        keys.retrievers(name),
        keys.recalls(name),
        keys.key_sample(name),
        keys.waiting(name),
        keys.event_counts(name),
        *keys.units(name),
        *keys.stays(name),
    ]
    meta, *counts = keys.statistics(name)
    used = [meta, keys.outbox(name), *counts, *learned, keys.versions(name), *history_keys(name)]
    entry = AuditEntry(actor=actor, action="delete", experiment=name).packed()
    live = await link.one(_DELETE(used, "" if expected is None else expected, entry), durable=True)
    await deliver_or_leave(link, name)
    if live == ABSENT:
        raise UnknownExperimentError(name)
    if expected not in (None, live):
        raise stale(name, live, expected)


async def last_from_file(link: Link, name: str) -> ExperimentConfig | None:
    """What the config file said when it was last applied."""
    document = await link.one(("HGET", keys.meta(name), "from_file"))
    return document and ExperimentConfig.model_validate_json(document)


async def note_from_file(link: Link, name: str, config: ExperimentConfig) -> None:
    document = config.model_dump_json()
    await link.one(("HSET", keys.meta(name), "from_file", document), durable=True)
