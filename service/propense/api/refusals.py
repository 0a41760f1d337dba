"""The reply to a request that is refused, alike for the hot path and the FastAPI routes."""

from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.responses import Response

from propense.api import metrics
from propense.domain.errors import RequestError, StoreUnavailableError, UnavailableError


class Problem(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Problem


class ProblemInBatch(Problem):
    status: int = Field(description="That the request would have got by itself.")


class ErrorInBatch(BaseModel):
    error: ProblemInBatch


def problem(status: int, code: str, message: str) -> Response:
    body = to_json(ErrorReply(error=Problem(code=code, message=message)))
    return Response(body, status, media_type="application/json")


def refusal(error: RequestError) -> Response:
    response = problem(error.status, error.code, str(error))
    if isinstance(error, UnavailableError):
        _count(error)
        response.headers["retry-after"] = "1"
    return response


def refusal_in_batch(error: RequestError) -> bytes:
    if isinstance(error, UnavailableError):
        _count(error)
    found = ProblemInBatch(code=error.code, message=str(error), status=error.status)
    return to_json(ErrorInBatch(error=found))


def _count(error: UnavailableError) -> None:
    (metrics.STORE_ERRORS if isinstance(error, StoreUnavailableError) else metrics.SHED).inc()
