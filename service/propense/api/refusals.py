"""The reply to a request that is refused, alike for the hot path and the FastAPI routes."""

from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.responses import Response

from propense.api import metrics
from propense.domain.errors import (
    RateLimitError,
    RequestError,
    StoreUnavailableError,
    UnauthorizedError,
    UnavailableError,
    WrongMethodError,
)


class Problem(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Problem


class ProblemInBatch(Problem):
    status: int = Field(description="That the request would have got by itself.")


class ErrorInBatch(BaseModel):
    error: ProblemInBatch


def problem(code: str, message: str) -> ErrorReply:
    return ErrorReply(error=Problem(code=code, message=message))


def refusal(error: RequestError) -> Response:
    return refusal_as(error, error.status, problem(error.code, str(error)))


def refusal_as(error: RequestError, status: int, body: object) -> Response:
    """The refusal with the status and the JSON that some protocol has for it."""
    response = Response(to_json(body), status, media_type="application/json")
    if isinstance(error, UnavailableError):
        _count(error)
        response.headers["retry-after"] = "1"
    elif isinstance(error, RateLimitError):
        response.headers["retry-after"] = str(error.retry_after_s)
    elif isinstance(error, UnauthorizedError):
        response.headers["www-authenticate"] = "Bearer"
    elif isinstance(error, WrongMethodError):
        response.headers["allow"] = ", ".join(error.allowed)
    return response


def refusal_in_batch(error: RequestError) -> bytes:
    if isinstance(error, UnavailableError):
        _count(error)
    found = ProblemInBatch(code=error.code, message=str(error), status=error.status)
    return to_json(ErrorInBatch(error=found))


def _count(error: UnavailableError) -> None:
    (metrics.STORE_ERRORS if isinstance(error, StoreUnavailableError) else metrics.SHED).inc()
