"""Completes the backlog's entries about moved decisions, and passes them on to the learner."""

from propense.store import keys
from propense.store.archiving.closed import Claim
from propense.store.decisions.records import pack_parts, unpack_decisions
from propense.store.learning.backlog import EVENT, split_entry
from propense.store.moving.stubs import Recall, Stub
from propense.store.redis.script import Script

_PASS_ON = Script("moving/pass_on")
_ENTRIES_AT_ONCE, _MOST_EVENTS, _MOST_BYTES, _ENTRY_BYTES = 500, 5_000, 4 << 20, 128 << 10


async def answer_recalls(claim: Claim, recall: Recall) -> bool:
    """Passes on the first of them, and says whether there may be more."""
    link, name = claim.link, claim.name
    born, before = await link.one(("HMGET", keys.meta(name), "born", "recalled"))
    entries = await link.one(("LRANGE", keys.recalls(name), 0, _ENTRIES_AT_ONCE - 1))
    if not (born and entries):
        return False
    whole, read, events, size = [bytearray(b"L")], 0, 0, 0
    while read < len(entries) and events < _MOST_EVENTS and size < _MOST_BYTES:
        for kind, reward, token, bare, revised in split_entry(entries[read]):
            window_us = int(unpack_decisions(name, token, bare)[0].window_us)
            if page := recall(Stub(token, window_us))[0]:
                if len(whole[-1]) > _ENTRY_BYTES:
                    whole.append(bytearray(b"L"))
                record = pack_parts(page)
                whole[-1] += EVENT.pack(kind, reward, len(record), token) + record + revised
                events, size = events + 1, size + len(record)
        read += 1
    used = [keys.meta(name), keys.recalls(name), keys.backlog(name)]
    passed = (bytes(one) for one in whole if len(one) > 1)
    await link.one(_PASS_ON(used, claim.holder, born, before or 0, read, *passed), durable=True)
    return read < len(entries) or read == _ENTRIES_AT_ONCE
