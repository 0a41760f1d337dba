"""Brings an experiment from state format 2 to the present one, as steps of the upgrade.

Each step can be repeated.
"""

from itertools import chain
from typing import Any

from pydantic_core import from_json, to_json

from propense.domain.decision import SIDES, TOKEN_BYTES, Decision, closing_time_us
from propense.domain.experiment import ExperimentConfig
from propense.domain.stays import Origin
from propense.domain.units import DIGEST_BYTES
from propense.domain.verdict import default_method
from propense.store import keys
from propense.store.decisions import records
from propense.store.experiments.versions import live_version
from propense.store.redis.link import Link
from propense.store.redis.script import Script, in_pieces
from propense.store.trained.models import PIECE_BYTES
from propense.store.upgrades.format1 import scan

_MEASURE = Script("upgrades/measure_bucket")


async def restate_settings(link: Link, name: str) -> None:
    """Stores what the scripts now read of a configuration. A running trial keeps its method."""
    live = await live_version(link, name)
    config = _with_its_method(live.config)
    fields = {
        "config": config.model_dump_json(),
        "blanks": to_json(config.blank_values),
        "window": config.reward_window_s * 1e6,
        "remembers_for": round(config.remembers_units_s * 1e6),
        "sticky_for": (config.sticky_s or 0) * 1e6,
        "most_units": config.max_sticky_units,
        "compares": int(bool(config.challenger or config.holdout)),
    }
    # In every version, so that none of them seems to have changed the method.
    async for entries in scan(link, keys.versions(name), "*"):
        for number, entry in entries.items():
            *head, document = entry.split(b"\n", 2)
            was = ExperimentConfig.model_validate_json(document)
            if number == b"%d" % live.number or _with_its_method(was) is not was:
                entry = b"\n".join([*head, _with_its_method(was).model_dump_json().encode()])
                await link.one(("HSET", keys.versions(name), number, entry), durable=True)
    pairs: Any = chain(*fields.items())
    await link.one(("HSET", keys.meta(name), *pairs), durable=True)
    await link.one(("HDEL", keys.meta(name), "sized"), durable=True)  # It is counted again.


def _with_its_method(config: ExperimentConfig) -> ExperimentConfig:
    ranges = config.reward_range, *(one.range for one in config.guardrails.values())
    challenger = config.challenger
    if not challenger or challenger.method or set(map(default_method, ranges)) == {"exact"}:
        return config
    return config.with_fields({"challenger": challenger.model_copy(update={"method": "exact"})})


async def rewrite_units(link: Link, name: str) -> None:
    """Gives each sticky unit an origin. Its draw's outcome was not kept, so it has no stay."""
    units = keys.units(name)[0]
    async for entries in scan(link, units, "*"):
        old = {unit: entry for unit, entry in entries.items() if entry[:1] in b"01"}
        if old:
            rewritten = ((unit, _binding(name, entry)) for unit, entry in old.items())
            await link.one(("HSET", units, *chain(*rewritten)), durable=True)
    if await link.one(("EXISTS", units)):
        for second in await link.one(("ZRANGE", keys.closing(name), 0, -1)):
            await _rewrite_deferred(link, name, keys.bucket(name, int(second)))


def _origin_of(first: Decision) -> bytes:
    side = SIDES.index("holdout" if first.source == "holdout" else None)
    return Origin(first.token, first.version, side=side).pack()


def _binding(name: str, entry: bytes) -> bytes:
    first = records.unpack_summary(name, summary := entry[1:])[0]
    origin = _origin_of(first)
    flag = b"S" if entry.startswith(b"1") else b"U"
    return records.BINDING.pack(flag, closing_time_us(first.token), len(origin)) + origin + summary


async def _rewrite_deferred(link: Link, name: str, bucket: str) -> None:
    """Gives an origin to each decision that has yet to be shown, by which it will bind its unit."""
    async for fields in scan(link, bucket, "?" * TOKEN_BYTES):
        for token, record in fields.items():
            first, *rest = records.unpack_decisions(name, token, record)
            if first.deferred and len(first.sticky) == DIGEST_BYTES:
                first = first._replace(sticky=first.sticky + _origin_of(first))
                blank = [one._replace(context=b"{}", key=None, unit=None) for one in rest]
                packed = records.pack_decisions([first, *blank])
                await link.one(("HSET", bucket, token, packed), durable=True)


async def drop_holdout_sums(link: Link, name: str) -> None:
    """They were of decisions and not of units. The last verdict stays until there is a new one."""
    start = await link.one(("GETRANGE", keys.holdout(name), 0, 0))
    if start in (b"", b"\xc4", b"\xc5", b"\xc6"):  # MessagePack's bytes, where now there is a map
        await link.one(("DEL", keys.holdout(name)), durable=True)


async def read_old_trial(link: Link, name: str) -> dict[str, Any] | None:
    """A trial's record, if it is still of format 2."""
    document = await link.one(("HGET", keys.meta(name), "verdict"))
    record: dict[str, Any] = from_json(document) if document else {}
    return record if "verdicts" in record else None


async def replace_trial(link: Link, name: str, record: str | None, sums: bytes = b"") -> None:
    """The record goes last, as it says whether this has been done. None starts the trial anew."""
    if record is None:
        await link.one(("HDEL", keys.meta(name), "verdict"), durable=True)
    else:
        await link.one(("SET", keys.trial(name), sums), durable=True)
        await link.one(("HSET", keys.meta(name), "verdict", record), durable=True)


async def split_model(link: Link, name: str) -> None:
    """Stores a model's file in pieces. The whole goes last, as it says whether that was done."""
    if (file := await link.one(("HGET", keys.model(name), "file"), within_s=60)) is None:
        return
    for number in range(len(file) // PIECE_BYTES + 1):
        piece = file[number * PIECE_BYTES : (number + 1) * PIECE_BYTES]
        await link.one(("HSET", keys.model_file(name), number, piece), within_s=60, durable=True)
    await link.one(("HSET", keys.model(name), "bytes", len(file)), durable=True)
    await link.one(("HDEL", keys.model(name), "file"), durable=True)


async def measure_buckets(link: Link, name: str) -> None:
    """Counts the open decisions towards what the experiment holds, which decides who is refused."""
    held, seconds = 0, await link.one(("ZRANGE", keys.closing(name), 0, -1))
    for some in in_pieces(seconds):
        held += sum(await link.all([_MEASURE([keys.bucket(name, int(one))]) for one in some], 60))
    await link.one(("HSET", keys.meta(name), "held", held), durable=True)
