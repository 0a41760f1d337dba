"""The archiver's part in catalogues: it logs each change once."""

import secrets
from functools import partial

import pyarrow as pa

from propense.domain.errors import UnknownCatalogueError
from propense.jobs.archive import Archive
from propense.log.catalogues import SCHEMA, CatalogueWriter
from propense.log.write.staging import ReplacedError
from propense.store import keys
from propense.store.archiving.closed import LEASE_US
from propense.store.catalogues.changes import (
    StoredChange,
    logged_through,
    note_logged,
    read_changes,
)
from propense.store.experiments.reading import all_names
from propense.store.people import queue
from propense.store.redis.link import Link
from propense_policies.catalogue.changes import AVAILABLE, DELETED

_HOLDER = secrets.token_hex(8)
_MOST_ROWS = 50_000


async def log_catalogues(link: Link, archive: Archive) -> bool:
    """Logs up to a file's worth of each, and says whether more is waiting."""
    more = False
    for name in await all_names(link, keys.CATALOGUES):
        try:
            more |= await _log(link, archive, name)
        except UnknownCatalogueError:
            pass  # It has just been deleted.
        except ReplacedError:
            more = True
    return more


async def _log(link: Link, archive: Archive, name: str) -> bool:
    through, rows = await logged_through(link, name), 0
    tables: list[pa.Table] = []
    while rows < _MOST_ROWS and (found := await read_changes(link, name, through)).changes:
        tables += map(_table, found.changes)
        through, rows = found.changes[-1].revision, rows + sum(len(c.placed) for c in found.changes)
    lease = partial(queue.lease, link, "catalogued", _HOLDER, LEASE_US)
    if not (tables and await lease()):
        return False
    (writer := CatalogueWriter(archive.logs, name, str(found.born))).discard_staged()
    files = writer.stage(pa.concat_tables(tables), through)
    await archive.publish(link, files, partial(lease, renews=True))
    await note_logged(link, name, through)
    return through < found.revision


def _table(change: StoredChange) -> pa.Table:
    changes, states = change.changes, change.changes.rows["state"]
    features = pa.array(changes.described, pa.string(), mask=states == DELETED)
    columns = [[change.revision] * len(states), changes.ids, features, states == AVAILABLE]
    table = pa.table(columns, schema=SCHEMA)
    return table.filter(pa.array((change.placed["place"] > 0) & (not change.is_copy)))
