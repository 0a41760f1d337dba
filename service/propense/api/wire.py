"""Reading a body and wording an error, alike for the hot path and the FastAPI routes."""

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive

from propense.api import metrics
from propense.domain import limits
from propense.domain.errors import (
    RequestError,
    StoreUnavailableError,
    TooLargeError,
    UnavailableError,
)


class Problem(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Problem


async def read_body(receive: Receive, limit: int = limits.BODY_BYTES) -> bytes:
    """The body, whatever its content type. Reading stops as soon as it passes the limit."""
    chunks: list[bytes] = []
    size = 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise RequestError("body: the connection closed before it was complete")
        chunks.append(message["body"])
        size += len(chunks[-1])
        if size > limit:
            raise TooLargeError(f"body: it is larger than the limit of {limit} bytes")
        if not message["more_body"]:
            return b"".join(chunks)


def problem(status: int, code: str, message: str) -> Response:
    body = to_json(ErrorReply(error=Problem(code=code, message=message)))
    return Response(body, status, media_type="application/json")


def refusal(error: RequestError) -> Response:
    response = problem(error.status, error.code, str(error))
    if isinstance(error, UnavailableError):
        (metrics.STORE_ERRORS if isinstance(error, StoreUnavailableError) else metrics.SHED).inc()
        response.headers["retry-after"] = "1"
    return response
