"""Adds the rows of a log to what an experiment has learned, each at most once."""

import os
from collections.abc import Sequence

from propense.domain import limits
from propense.domain.decision import Decision
from propense.domain.errors import ConflictError, StaleVersionError
from propense.store import keys
from propense.store.decisions.records import RECORD_LUA, pack_decisions
from propense.store.learning.backlog import Learners
from propense.store.redis.link import Link
from propense.store.redis.memory import ROOM_LUA, no_room
from propense.store.redis.script import Argument, Script

_TEACH = Script("learning/teach", RECORD_LUA, ROOM_LUA)


async def add_taught(link: Link, rows: Sequence[tuple[Decision, Learners]]) -> int:
    """Stores decisions of one version whose `default_reward` is what they earned.

    A token ends in its row's digest. Returns the number that were new to a learner.
    """
    name, version = rows[0][0].experiment, rows[0][0].version
    arguments: list[Argument] = [version, limits.REMEMBERED_ARMS, limits.TAUGHT_ROWS, os.urandom(8)]
    for decision, learners in rows:
        arguments += decision.token, pack_decisions([decision]), int(learners)
    used = [*keys.statistics(name), keys.taught(name)]
    reply = await link.one(_TEACH(used, *arguments), durable=True)
    if reply == b"stale":
        raise StaleVersionError(f"{name!r} was changed meanwhile")
    if reply == b"no room":
        raise no_room("more taught rows")
    if reply == b"full":
        raise ConflictError(
            f"{name!r} has been taught the {limits.TAUGHT_ROWS:,} rows that it can remember; to "
            "start from a longer log, teach a new experiment its latest part, with --since"
        )
    return int(reply)


async def backlog_length(link: Link, name: str) -> int:
    return int(await link.one(("LLEN", keys.backlog(name))))
