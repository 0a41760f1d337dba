"""Every failure that a user is meant to see. A message names the cause and, if it can, the fix."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class PropenseError(Exception):
    """The base of all errors that Propense raises on purpose."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets it come from another process, whatever arguments its class takes."""
        return _rebuilt, (type(self), self.args), vars(self)


def _rebuilt(kind: type[PropenseError], arguments: tuple[Any, ...]) -> PropenseError:
    return kind.__new__(kind, *arguments)


class LogError(PropenseError):
    """A log cannot be read or scored as it stands."""


class SpecError(PropenseError):
    """A policy spec cannot be understood, or what it names misbehaves."""

    def __init__(self, spec: str, problem: str) -> None:
        super().__init__(f"--policy {spec}: {problem}")


class SetupError(PropenseError):
    """A command cannot start with its options, its files or its Redis."""


class ServiceError(PropenseError):
    """A client's call failed. `status` is None without a reply, and `code` without one of ours."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        code: str | None = None,
        retry_after_s: int = 0,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.retry_after_s = status, code, retry_after_s

    @property
    def is_outage(self) -> bool:
        """Whether the service failed. The request may then be fine, and may have taken effect."""
        return self.status is None or self.status >= 500 or self.status == 429

    @property
    def reason(self) -> str:
        """The cause in a word, fit to be a metric's label."""
        return self.code or ("unreachable" if self.status is None else "bad_reply")


class NoAnswerError(ServiceError):
    """A client's call ran out of time."""

    reason = "timeout"


class RequestError(PropenseError):
    """A request is refused. `status` and `code` are what the HTTP reply carries."""

    status = 422
    code = "invalid_request"


class UnauthorizedError(RequestError):
    status = 401
    code = "unauthorized"


class ForbiddenError(RequestError):
    status = 403
    code = "forbidden"


class NoRouteError(RequestError):
    status = 404
    code = "not_found"


class WrongMethodError(RequestError):
    status = 405
    code = "method_not_allowed"

    def __init__(self, *allowed: str) -> None:
        super().__init__(f"Method Not Allowed: this route takes only {' or '.join(allowed)}")
        self.allowed = allowed


class UnknownExperimentError(RequestError):
    status = 404
    code = "unknown_experiment"

    def __init__(self, name: str) -> None:
        super().__init__(f"experiment: there is none named {name!r}; GET /experiments lists them")


class UnknownDecisionError(RequestError):
    status = 404
    code = "unknown_decision"


class UnknownModelError(RequestError):
    status = 404
    code = "unknown_model"

    def __init__(self, name: str) -> None:
        super().__init__(f"there is no model named {name!r}; upload it with PUT /models/{name}")


class UnknownCatalogueError(RequestError):
    status = 404
    code = "unknown_catalogue"

    def __init__(self, name: str) -> None:
        super().__init__(
            f"catalogue: there is none named {name!r}; POST /catalogues/{name}/items makes it"
        )


class UnknownItemError(RequestError):
    status = 404
    code = "unknown_item"

    def __init__(self, catalogue: str, id: str) -> None:
        super().__init__(f"id: the catalogue {catalogue!r} has no item {id[:64]!r}")


class UnknownVersionError(RequestError):
    status = 404
    code = "unknown_version"


class ConflictError(RequestError):
    status = 409
    code = "conflict"


class WindowClosedError(RequestError):
    status = 410
    code = "window_closed"


class StaleVersionError(RequestError):
    status = 412
    code = "stale_version"


class TooLargeError(RequestError):
    status = 413
    code = "too_large"


class RateLimitError(RequestError):
    status = 429
    code = "rate_limited"

    def __init__(self, message: str, retry_after_s: int) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class UnavailableError(RequestError):
    status = 503
    code = "overloaded"


class StoreUnavailableError(UnavailableError):
    """Redis did not confirm in time. A write may or may not have been applied."""

    code = "store_unavailable"


@contextmanager
def explaining(what: str, kind: type[PropenseError] = SetupError) -> Iterator[None]:
    """Turns an OSError into a message for the user: `what` failed, and the system's reason."""
    try:
        yield
    except OSError as error:
        raise kind(f"{what}: {error.strerror or error}") from None
