"""Every failure that a user is meant to see. A message names the cause and, if it can, the fix."""


class PropenseError(Exception):
    """The base of all errors that Propense raises on purpose."""


class LogError(PropenseError):
    """A log cannot be read or scored as it stands."""


class SpecError(PropenseError):
    """A policy spec cannot be understood, or what it names misbehaves."""

    def __init__(self, spec: str, problem: str) -> None:
        super().__init__(f"--policy {spec}: {problem}")


class SetupError(PropenseError):
    """A command cannot start with its options, its files or its Redis."""


class RequestError(PropenseError):
    """A request is refused. `status` and `code` are what the HTTP reply carries."""

    status = 422
    code = "invalid_request"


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


class ConflictError(RequestError):
    status = 409
    code = "conflict"


class WindowClosedError(RequestError):
    status = 410
    code = "window_closed"


class TooLargeError(RequestError):
    status = 413
    code = "too_large"


class UnavailableError(RequestError):
    status = 503
    code = "overloaded"


class StoreUnavailableError(UnavailableError):
    """Redis did not confirm in time. A write may or may not have been applied."""

    code = "store_unavailable"
