"""Names of Redis keys. All of one experiment's share a hash tag, and so a cluster slot."""

from functools import lru_cache
from typing import NamedTuple

from propense.domain.units import sticky_digest

FORMAT = "propense:format"
# The names of the experiments. A deleted one stays until its open decisions are in the log.
EXPERIMENTS = "propense:experiments"
# Those among them that have had a contextual policy, which the learner watches.
CONTEXTUAL = "propense:contextual"
TAKING_EVENTS = "propense:taking-events"  # and those that have named events
ON_CATALOGUES = "propense:on-catalogues"  # and those that have had a catalogue
CATALOGUES = "propense:catalogues"
LEARNERS = "propense:learners"  # a hash of how busy each one is
MODELS = "propense:models"
AUDIT = "propense:audit"  # a sorted set, by time
SECRETS = "propense:secrets"  # the fingerprints of those that units have been stored under
# The first is set by an erasure, and becomes the second while a private Redis rewrites its files.
ERASED, REWRITING = "propense:erased", "propense:rewriting"
SHARDS = 32  # over which units' records are spread


def meta(name: str) -> str:
    """Hash: the configuration, its version, running totals, and the archiver's lease."""
    return f"propense:{{{name}}}:meta"


def versions(name: str) -> str:
    """Hash: each version's time, source and configuration."""
    return f"propense:{{{name}}}:versions"


def seeds(name: str) -> str:
    """Hash: the initial counts that each arm has been given and when, then any taught pulls."""
    return f"propense:{{{name}}}:seeds"


def history(name: str, step_s: int) -> str:
    """List: samples of the running totals, at most one in each step."""
    return f"propense:{{{name}}}:history:{step_s}"


def refusals(name: str) -> str:
    """Hash: how many requests were lately refused with each code. It expires."""
    return f"propense:{{{name}}}:refusals"


def taught(name: str) -> str:
    """Hash: the digests of the logged rows that it has been taught."""
    return f"propense:{{{name}}}:taught"


def trial(name: str) -> str:
    """String: the sums behind the running trial's verdict, which is itself a field of `meta`."""
    return f"propense:{{{name}}}:trial"


def holdout(name: str) -> str:
    """String: the sums behind the `totals` of `meta`, of the holdout and of the arms."""
    return f"propense:{{{name}}}:holdout"


def stats(name: str) -> str:
    """Hash: arm id to its entry, as arm_stats.py reads it."""
    return f"propense:{{{name}}}:stats"


def shift(name: str) -> str:
    """Hash: each arm's sums at the latest shift of the rates. `meta` has when that was stored."""
    return f"propense:{{{name}}}:shift"


def touched(name: str) -> str:
    """Sorted set: arm ids by when they were last played, rewarded or offered."""
    return f"propense:{{{name}}}:touched"


def closing(name: str) -> str:
    """Sorted set: the seconds that have a bucket."""
    return f"propense:{{{name}}}:closing"


def bucket(name: str, second: int) -> str:
    """Hash: the decisions whose window closes in this second, and their outcomes."""
    return f"propense:{{{name}}}:open:{second}"


def unmoved(name: str) -> str:
    """Sorted set: each bucket's second with a window of its decisions, by when those were made."""
    return f"propense:{{{name}}}:unmoved"


def stubs(name: str) -> str:
    """Packed map: what is kept of each open decision that has been moved to the log's folder."""
    return f"propense:{{{name}}}:stubs"


def cold(name: str) -> str:
    """Packed map: the callers' keys and the units' visits that belong to moved decisions."""
    return f"propense:{{{name}}}:cold"


def recalls(name: str) -> str:
    """List: entries for the backlog about moved decisions, whose contexts the archiver must add."""
    return f"propense:{{{name}}}:recalls"


def erasures(name: str) -> str:
    """Hash: the units that the archiver has yet to erase from the files of moved decisions."""
    return f"propense:{{{name}}}:erasures"


def standing(name: str) -> str:
    """Hash: what each side of a trial has earned so far, with its open decisions."""
    return f"propense:{{{name}}}:standing"


def keyed(name: str, key: str) -> str:
    """String: the open decision for a caller's key. It expires when that decision closes."""
    return f"propense:{{{name}}}:key:{key}"


@lru_cache(maxsize=16_384)
def units(name: str) -> tuple[str, str]:
    """Hash: the arms of each sticky unit, by its digest. Sorted set: when those were drawn."""
    return f"propense:{{{name}}}:units", f"propense:{{{name}}}:unit-times"


def visits(name: str, unit: str) -> str:
    """String: a unit's latest decisions. It expires."""
    return f"propense:{{{name}}}:visits:{sticky_digest(unit).hex()}"


def notes(name: str, unit: str) -> str:
    """String: a unit's latest events, and the decisions that they were credited to. It expires."""
    return f"propense:{{{name}}}:notes:{sticky_digest(unit).hex()}"


def waiting(name: str) -> str:
    """Sorted set: units that have an event which is to be tried again, by when."""
    return f"propense:{{{name}}}:waiting"


def event_counts(name: str) -> str:
    """Hash: how many events of each name have matched, and have not for each reason."""
    return f"propense:{{{name}}}:event-counts"


def person(unit: str) -> tuple[int, str, str]:
    """A unit's shard, the hash tag of that, and the hash that is its record; see habits.lua."""
    digest = sticky_digest(unit)
    return (shard := digest[0] % SHARDS), f"people {shard}", record(shard, digest.hex())


def record(shard: int, digest: str) -> str:
    return f"propense:{{people {shard}}}:{digest}"


def active(shard: int) -> str:
    """Sorted set: the digests of a shard's units, by when each last had an event with an item."""
    return f"propense:{{people {shard}}}:active"


def arrivals(shard: int) -> str:
    """Hash: how many events of each name a shard has taken, and when the latest."""
    return f"propense:{{people {shard}}}:arrivals"


def allowance(key_name: str, address: str) -> tuple[str, str]:
    """A hash tag, and the string that has what an address has used of a public key. It expires."""
    digest = sticky_digest(f"{key_name} {address}")
    return (tag := f"rates {digest[0] % SHARDS}"), f"propense:{{{tag}}}:{digest.hex()}"


def unconfirmed(name: str, digest: str) -> str:
    """String: the id of a reward that may or may not have been stored. It expires."""
    return f"propense:{{{name}}}:unconfirmed:{digest}"


def shard_of(unit: str) -> int:
    return person(unit)[0]


@lru_cache(maxsize=SHARDS)
def queue(shard: int) -> tuple[str, str]:
    """Hash: a shard's last id, and its readers' cursors. Sorted set: its entries, by id."""
    return f"propense:{{people {shard}}}:meta", f"propense:{{people {shard}}}:queue"


def queue_lease(reader: str) -> str:
    """Hash: who is that reader of the queue, and until when."""
    return f"propense:queue-lease:{reader}"


def stays(name: str) -> tuple[str, str]:
    """Hash: each stay's draw and outcomes. Sorted set: when those that are over can be freed."""
    return f"propense:{{{name}}}:stays", f"propense:{{{name}}}:stay-ends"


def lost(name: str) -> str:
    """Hash: the sums of the values that were late, refused or clipped."""
    return f"propense:{{{name}}}:lost"


def key_sample(name: str) -> str:
    """Sorted set: the latest decisions of some of the callers' keys, by the keys' hashes."""
    return f"propense:{{{name}}}:key-sample"


def backlog(name: str) -> str:
    """List: decisions and rewards that the contextual models have yet to learn from."""
    return f"propense:{{{name}}}:lessons"


def parts(name: str) -> str:
    """Hash: the parts of the learned models, and the learner's lease."""
    return f"propense:{{{name}}}:linear"


def part_changes(name: str) -> str:
    """Sorted set: the names of those parts, by the revision that last wrote them."""
    return f"propense:{{{name}}}:linear-changes"


def staged_parts(name: str) -> str:
    """Set: the fields of `parts` that await their commit."""
    return f"propense:{{{name}}}:staged"


def stale_parts(name: str) -> str:
    """Set: the fields of `parts` that have been replaced, and await their deletion."""
    return f"propense:{{{name}}}:stale"


def examples(name: str) -> str:
    """Hash: the examples that `auto` is fitted to, by id."""
    return f"propense:{{{name}}}:examples"


@lru_cache(maxsize=16_384)
def shared(name: str) -> tuple[str, str]:
    """Hash: the offers, long vectors and catalogues that open decisions refer to, by digest.

    Sorted set: those digests, by the latest closing time that may refer to them.
    """
    return f"propense:{{{name}}}:catalogues", f"propense:{{{name}}}:catalogue-ends"


class CatalogueKeys(NamedTuple):
    meta: str  # hash: its revisions and its counts
    items: str  # hash: each item, by id
    changes: str  # sorted set: the changes that a copy is made from, by revision
    free: str  # list: the places of deleted items


def catalogue(name: str) -> CatalogueKeys:
    return CatalogueKeys._make(
        f"propense:{{catalogue {name}}}:{part}" for part in CatalogueKeys._fields
    )


def retrievers(name: str) -> str:
    """Hash: what the retrievers of an experiment on a catalogue have learned."""
    return f"propense:{{{name}}}:retrievers"


def model(model_name: str) -> str:
    """Hash: a trained model's digest, its size and its summary."""
    return f"propense:model:{model_name}"


def model_file(model_name: str, upload: str = "") -> str:
    """Hash: the pieces of a model's file, by number; or those of an upload, which expire."""
    return f"propense:{{{model(model_name)}}}:file{upload and ':' + upload}"


def outbox(tag: str) -> str:
    """Sorted set: audit entries that have yet to reach the trail, by time.

    The tag is an experiment's name, or a model's key.
    """
    return f"propense:{{{tag}}}:outbox"


@lru_cache(maxsize=16_384)
def for_deciding(name: str) -> tuple[str, ...]:
    """The keys with which the scripts that store decisions and their outcomes begin."""
    (offers, offer_ends), sticky = shared(name), (*units(name), *stays(name))
    of_losses = lost(name), key_sample(name)
    of_moves = stubs(name), cold(name), recalls(name), unmoved(name)
    whole = *statistics(name), *sticky, offers, *of_losses, offer_ends, closing(name)
    return *whole, *of_moves, standing(name)


@lru_cache(maxsize=16_384)
def statistics(name: str) -> tuple[str, ...]:
    """The keys with which the scripts that touch statistics begin."""
    return meta(name), stats(name), touched(name), backlog(name), seeds(name)
