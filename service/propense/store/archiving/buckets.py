"""Reads closed decisions out of their buckets, in batches that are bounded in bytes."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from propense.domain.decision import TOKEN_BYTES, Decision, Offer, Outcome, closing_time_us
from propense.domain.errors import LogError
from propense.store import keys
from propense.store.decisions import records
from propense.store.decisions.outcomes import Outcomes, token_of
from propense.store.decisions.writes import digests_of, read_shared
from propense.store.moving.stubs import Recall, Stub
from propense.store.redis.link import Link

MAX_BYTES = 16 * 1024 * 1024  # of a batch, as its rows will take them
_BATCHES_HELD = 4  # Of a larger bucket, only the earliest decisions are kept while it is scanned.
_PIECES_PER_RENEWAL = 10
_MOST_AT_ONCE = 1_000
_BYTES_AT_ONCE = 1024 * 1024

_Bucket = dict[bytes, bytes]


@dataclass
class Closed:
    """Every decision that closed after the last release and by `through_us`."""

    through_us: int
    more: bool = False
    decisions: list[Decision] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    offers: dict[bytes, Offer] = field(default_factory=dict)
    # The digests of the long vectors, by a token and a slot's place.
    vectors: dict[tuple[bytes, int], bytes] = field(default_factory=dict)


class BucketReader:
    """Fills `closed` from one bucket after another. It calls `renew` during a long read."""

    def __init__(
        self,
        link: Link,
        name: str,
        after_us: int,
        closed: Closed,
        renew: Callable[[], Awaitable[bool]],
    ) -> None:
        self._link, self._name, self._renew = link, name, renew
        self._after_us, self._closed = after_us, closed
        self._vectors: dict[bytes, bytes] = {}
        self._size = 0
        self.fields: _Bucket = {}  # of the bucket that was read last
        self._stubs: dict[bytes, Stub] = {}
        self._recall: Recall | None = None
        # Few decisions are fetched at first, and more at a time once they prove to be small.
        self._fields_at_once = self._records_at_once = 16

    def end_at(self, time_us: int) -> None:
        """Leaves what closes later for another batch."""
        if time_us < self._closed.through_us:
            self._closed.through_us, self._closed.more = time_us, True

    async def read(
        self,
        second: int,
        has_bucket: bool = True,
        stubs: Sequence[Stub] = (),
        recall: Recall | None = None,
    ) -> None:
        """Adds the decisions that close in a second. `recall` gives those of the `stubs`."""
        bucket = await self._scan(keys.bucket(self._name, second)) if has_bucket else {}
        self._stubs, self._recall = {one.token: one for one in stubs}, recall
        for one in stubs:
            bucket |= {one.token: b"", **one.fields}
        self.fields = bucket
        # A token begins with its closing time, so these are the bounds of those that are wanted.
        first, end = (self._after_us + 1).to_bytes(8), (self._closed.through_us + 1).to_bytes(8)
        tokens = sorted(name for name in bucket if len(name) == TOKEN_BYTES and first <= name < end)
        outcomes, start = Outcomes(bucket), 0
        while start < len(tokens):
            stop, size_before = start + self._records_at_once, self._size
            while stop < len(tokens) and tokens[stop][:8] == tokens[stop - 1][:8]:
                stop += 1
            await self._add(some := tokens[start:stop], bucket, outcomes)
            if self._size >= MAX_BYTES:
                return self.end_at(closing_time_us(some[-1]))
            self._records_at_once = next_count(len(some), self._size - size_before)
            start = stop
        return None

    async def _scan(self, key: str) -> _Bucket:
        """A bucket's fields, fetched in pieces so that Redis can serve others in between."""
        bucket: _Bucket = {}
        cursor, pieces, size, left_out = b"0", 0, 0, 0
        while not pieces or cursor != b"0":
            cursor, flat = await self._link.one(
                ("HSCAN", key, cursor, "COUNT", self._fields_at_once)
            )
            bucket.update(zip(flat[::2], flat[1::2], strict=True))
            size, pieces = size + (added := sum(map(len, flat))), pieces + 1
            if cursor != b"0":
                self._fields_at_once = next_count(self._fields_at_once, added)
            if size > _BATCHES_HELD * MAX_BYTES:
                earliest = self._earliest(bucket)
                bucket, size, left_out = earliest, MAX_BYTES, left_out + len(bucket) - len(earliest)
            if pieces % _PIECES_PER_RENEWAL == 0:
                await self._renew()
        # A cursor means nothing to another server, so a scan across a move or a failover has gaps.
        if pieces > 1 and len(bucket) + left_out < await self._link.one(("HLEN", key)):
            return await self._scan(key)
        return bucket

    def _earliest(self, bucket: _Bucket) -> _Bucket:
        """The fields of about a batch of decisions, after which the batch is to end."""
        times = {name: closing_time_us(token_of(name)) for name in bucket}
        sizes: Counter[int] = Counter()
        for name, time_us in times.items():
            if time_us > self._after_us:
                sizes[time_us] += len(bucket[name])
        size = 0
        for time_us in sorted(sizes):
            if (size := size + sizes[time_us]) >= MAX_BYTES:
                self.end_at(time_us)
                break
        wanted = range(self._after_us + 1, self._closed.through_us + 1)
        return {n: value for n, value in bucket.items() if times[n] in wanted}

    async def _add(self, tokens: Sequence[bytes], bucket: _Bucket, outcomes: Outcomes) -> None:
        closed, vectors = self._closed, self._vectors
        whole = {t: records.unpack_decisions(self._name, t, bucket[t]) for t in tokens if bucket[t]}
        await self._fetch_shared([decision for page in whole.values() for decision in page])
        for token in tokens:
            if not (stored := whole.get(token) or self._recalled(token)):
                continue
            page = outcomes.as_shown(stored) if stored[0].deferred else stored
            for place, decision in enumerate(page):
                if vectors and (vector := vectors.get(decision.probabilities)):
                    closed.vectors[token, place] = decision.probabilities
                    decision = decision._replace(probabilities=vector)
                    self._size += 2 * len(vector)  # A row lists its arms too.
                closed.decisions.append(decision)
                if not page[0].sticky:
                    closed.outcomes.append(outcomes.of(decision, place))
            if page[0].sticky:
                closed.outcomes += outcomes.of_sticky(page, closed.offers[page[0].offer])
            self._size += len(bucket[token]) + (len(page) - 1) * len(page[0].context)

    def _recalled(self, token: bytes) -> list[Decision]:
        assert self._recall is not None
        page, offers = self._recall(self._stubs[token])
        for digest in offers.keys() - self._closed.offers.keys():
            self._keep_offer(digest, offers[digest])
        self._size += sum(len(one.context) + 2 * len(one.probabilities) + 100 for one in page)
        return page

    def _keep_offer(self, digest: bytes, offer: Offer) -> None:
        self._closed.offers[digest] = offer
        self._size += len(offer.arm_features) + 16 * len(offer.arms)

    async def _fetch_shared(self, decisions: Sequence[Decision]) -> None:
        offers = self._closed.offers
        wanted = [d for d in digests_of(decisions) if d not in offers and d not in self._vectors]
        if (found := await read_shared(self._link, self._name, wanted)) is None:
            raise LogError("another archiver has taken over, or Redis has evicted its offers")
        for digest, packed in found.items():
            if digest.startswith(records.OFFER_PREFIX):
                self._keep_offer(digest, records.unpack_offer(packed))
            else:
                self._vectors[digest] = records.unpack_vector(packed)


def next_count(count: int, size: int) -> int:
    """How many items to fetch next, given that the last `count` of them took `size` bytes."""
    return max(1, min(8 * count, count * _BYTES_AT_ONCE // max(size, 1), _MOST_AT_ONCE))
