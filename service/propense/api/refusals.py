"""The reply to a request that is refused, alike for the hot path and the FastAPI routes."""

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.responses import Response

from propense.api import metrics
from propense.domain.errors import RequestError, StoreUnavailableError, UnavailableError


class Problem(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Problem


def problem(status: int, code: str, message: str) -> Response:
    body = to_json(ErrorReply(error=Problem(code=code, message=message)))
    return Response(body, status, media_type="application/json")


def refusal(error: RequestError) -> Response:
    response = problem(error.status, error.code, str(error))
    if isinstance(error, UnavailableError):
        (metrics.STORE_ERRORS if isinstance(error, StoreUnavailableError) else metrics.SHED).inc()
        response.headers["retry-after"] = "1"
    return response
