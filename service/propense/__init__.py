"""Propense: a bandit decision service that logs true propensities.

The names here are the public Python API. Each is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from propense.domain.errors import PropenseError, ServiceError

if TYPE_CHECKING:
    from propense.client.asynchronous import AsyncClient
    from propense.client.blocking import Client
    from propense.client.deciding import Choice
    from propense.evaluation.evaluate import evaluate
    from propense.evaluation.results import Estimate, Evaluation, PolicyResult
    from propense.evaluation.targets.function import Visits
    from propense.report.evaluation import evaluation_page

__all__ = [
    "AsyncClient",
    "Choice",
    "Client",
    "Estimate",
    "Evaluation",
    "PolicyResult",
    "PropenseError",
    "ServiceError",
    "Visits",
    "evaluate",
    "evaluation_page",
]

_HOMES = {
    "AsyncClient": "client.asynchronous",
    "Choice": "client.deciding",
    "Client": "client.blocking",
    "evaluate": "evaluation.evaluate",
    "evaluation_page": "report.evaluation",
    "Estimate": "evaluation.results",
    "Evaluation": "evaluation.results",
    "PolicyResult": "evaluation.results",
    "Visits": "evaluation.targets.function",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'propense' has no attribute {name!r}")
    return getattr(import_module(f"propense.{_HOMES[name]}"), name)
