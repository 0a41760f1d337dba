"""Sends any number of requests as batches that the service takes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from propense.client.connection import Connection, to_json
from propense.domain import limits
from propense.domain.errors import RequestError, ServiceError

_ROUNDS = 3
_PAUSE_S = 1
_ENVELOPE_BYTES = 20


async def send_all(
    connection: Connection,
    path: str,
    bodies: Sequence[Mapping[str, Any]],
    deadline_s: float,
    field: bytes = b"requests",
) -> list[dict[str, Any] | ServiceError]:
    """Each body's reply or error. Use it only where a repeat does no harm.

    Once a whole batch fails, the rest are not sent, and get its error.
    """
    results: dict[int, dict[str, Any] | ServiceError] = {}
    encoded = {}
    for place, body in enumerate(bodies):
        try:
            encoded[place] = to_json(body)
        except (TypeError, ValueError) as error:
            results[place] = ServiceError(str(error), RequestError.status, RequestError.code)
    try:
        for places in map(list, in_batches(encoded.items())):
            for attempt in range(_ROUNDS):
                await connection.transport.sleep(_PAUSE_S * attempt)
                content = b'{"%b":[%b]}' % (field, b",".join(map(encoded.__getitem__, places)))
                reply = await connection.call("POST", path, deadline_s, body=content, retry=True)
                results |= zip(places, map(_result, reply["results"]), strict=True)
                if not (places := [place for place in places if _is_outage(results[place])]):
                    break
    except ServiceError as error:
        return [results.get(place, error) for place in range(len(bodies))]
    return [results[place] for place in range(len(bodies))]


def in_batches(bodies: Iterable[tuple[int, bytes]]) -> Iterator[dict[int, bytes]]:
    """Numbered bodies, as many at a time as one request may hold."""
    batch: dict[int, bytes] = {}
    size = _ENVELOPE_BYTES
    for place, body in bodies:
        if batch and (len(batch) == limits.BATCH or size + len(body) > limits.BODY_BYTES):
            yield batch
            batch, size = {}, _ENVELOPE_BYTES
        batch[place] = body
        size += len(body) + 1
    if batch:
        yield batch


def _result(reply: dict[str, Any]) -> dict[str, Any] | ServiceError:
    if error := reply.get("error"):
        return ServiceError(error["message"], error["status"], error["code"])
    return reply


def _is_outage(result: dict[str, Any] | ServiceError) -> bool:
    return isinstance(result, ServiceError) and result.is_outage
