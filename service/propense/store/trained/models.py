"""Trained models in Redis, and the catalogues that open decisions refer to."""

import hashlib
import secrets
import zlib
from collections.abc import AsyncIterable, Iterable, Mapping
from typing import NamedTuple

from pydantic_core import to_json

from propense.domain.errors import StoreUnavailableError, UnknownModelError
from propense.store import keys
from propense.store.audit_trail import AuditEntry, deliver_or_leave
from propense.store.experiments.reading import StoredExperiment, all_names
from propense.store.redis.link import Link
from propense.store.redis.memory import ROOM_LUA, no_room
from propense.store.redis.script import Script

# A file is stored and read a piece at a time, so that Redis serves others in between.
PIECE_BYTES = 512 * 1024
_PIECE_WITHIN_S = 30
_UPLOAD_KEPT_S = 600  # after its latest piece
# A catalogue is kept this much longer, which is more than a worker uses one snapshot for.
_CATALOGUE_SLACK_US = 60_000_000
_KEEP = Script("trained/keep_catalogue")
_ADD_PIECE = Script("trained/model_piece", ROOM_LUA)
_COMMIT = Script("trained/model_commit")
_DELETE = Script("trained/model_delete")


class Upload(NamedTuple):
    """A model's file that is in Redis, but has yet to be checked and to get its name."""

    name: str
    key: str
    size: int

    @classmethod
    async def of(cls, link: Link, name: str, chunks: AsyncIterable[bytes]) -> "Upload":
        """Stores the chunks as they come."""
        upload, held = cls(name, keys.model_file(name, secrets.token_hex(8)), 0), bytearray()
        try:
            async for chunk in chunks:
                held += chunk
                while len(held) >= PIECE_BYTES:
                    upload = await upload._with_piece(link, bytes(held[:PIECE_BYTES]))
                    del held[:PIECE_BYTES]
            return await upload._with_piece(link, bytes(held))
        except Exception:
            await upload.discard(link)
            raise

    async def _with_piece(self, link: Link, piece: bytes) -> "Upload":
        adding = _ADD_PIECE([self.key], self.size // PIECE_BYTES, piece, _UPLOAD_KEPT_S)
        if not await link.one(adding, _PIECE_WITHIN_S, durable=True):
            raise no_room("this model")
        return self._replace(size=self.size + len(piece))

    async def read(self, link: Link) -> bytes:
        if len(file := await _read_pieces(link, self.key, self.size)) < self.size:
            raise StoreUnavailableError("Redis has lost a part of the upload; send it again")
        return file

    async def commit(self, link: Link, digest: str, summary: str, actor: str) -> bool:
        """Makes it the model of its name, and says whether that name is new."""
        await link.one(("SADD", keys.MODELS, self.name), durable=True)
        model = keys.model(self.name)
        entry = AuditEntry(actor=actor, action="upload model", model=self.name).packed()
        used = [model, keys.model_file(self.name), keys.outbox(model), self.key]
        is_new = await link.one(_COMMIT(used, digest, self.size, summary, entry), durable=True)
        await deliver_or_leave(link, model)
        return bool(is_new)

    async def discard(self, link: Link) -> None:
        await link.each([("UNLINK", self.key)])


async def _read_pieces(link: Link, key: str, size: int) -> bytes:
    numbers = range(size // PIECE_BYTES + 1)
    return b"".join([await link.one(("HGET", key, n), _PIECE_WITHIN_S) or b"" for n in numbers])


async def read_model(link: Link, name: str) -> bytes:
    """A model's file. If another replaces it meanwhile, that one is read."""
    while True:
        digest, size = [await model_field(link, name, field) for field in ("digest", "bytes")]
        file = await _read_pieces(link, keys.model_file(name), int(size))
        if await model_field(link, name, "digest") == digest:
            return file


async def delete_model(link: Link, name: str, actor: str) -> None:
    model = keys.model(name)
    entry = AuditEntry(actor=actor, action="delete model", model=name).packed()
    used = [model, keys.model_file(name), keys.outbox(model)]
    if not await link.one(_DELETE(used, entry), durable=True):
        raise UnknownModelError(name)
    await deliver_or_leave(link, model)


async def model_field(link: Link, name: str, field: str) -> bytes:
    if (value := await link.one(("HGET", keys.model(name), field))) is None:
        raise UnknownModelError(name)
    return bytes(value)


async def model_summaries(link: Link) -> list[bytes]:
    names = await all_names(link, keys.MODELS)
    summaries = await link.all([("HGET", keys.model(name), "summary") for name in names])
    return [summary for summary in summaries if summary is not None]


class PackedCatalogue(NamedTuple):
    """Items and their features as compressed JSON. Decisions name it by its digest."""

    digest: str
    packed: bytes

    @classmethod
    def of(cls, features: Mapping[str, object]) -> "PackedCatalogue":
        document = to_json(features)
        return cls(hashlib.blake2b(document, digest_size=8).hexdigest(), zlib.compress(document))


async def keep_catalogue(link: Link, stored: StoredExperiment, catalogue: PackedCatalogue) -> None:
    """Has Redis hold a catalogue until the decisions made from this read are archived."""
    used = [keys.meta(stored.name), *keys.shared(stored.name)]
    until_us = stored.read_at_us + round(stored.config.longest_window_s * 1e6) + _CATALOGUE_SLACK_US
    if not await link.one(_KEEP(used, catalogue.digest, until_us)):
        await link.one(_KEEP(used, catalogue.digest, until_us, catalogue.packed))


async def read_catalogues(link: Link, name: str, digests: Iterable[str]) -> dict[str, bytes]:
    held = {d: await link.one(("HGET", keys.shared(name)[0], d)) for d in digests}
    return {digest: packed for digest, packed in held.items() if packed is not None}
