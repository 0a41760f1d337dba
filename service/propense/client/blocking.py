"""The client for threads and green threads. It runs the asynchronous one's code with no loop."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from propense.client.asynchronous import AsyncClient
from propense.client.transports import BlockingTransport

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _OnBlockingSockets(AsyncClient):
    _transport = BlockingTransport


def _blocking(
    method: Callable[Concatenate[AsyncClient, Parameters], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["Client", Parameters], Result]:
    @wraps(method)
    def call(self: "Client", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            method(self._client, *args, **kwargs).send(None)
        except StopIteration as done:
            return cast(Result, done.value)
        raise AssertionError("a call may await nothing but its transport")

    return cast(Callable[Concatenate["Client", Parameters], Result], call)


class Client:
    """AsyncClient's methods, blocking. Make one and share it: threads and forks are safe."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        deadline_s: float = 3,
        *,
        proxy: str | bool = True,
    ) -> None:
        self._client = _OnBlockingSockets(url, api_key, deadline_s, proxy=proxy)

    choose = _blocking(AsyncClient.choose)
    choose_many = _blocking(AsyncClient.choose_many)
    activate = _blocking(AsyncClient.activate)
    reward = _blocking(AsyncClient.reward)
    reward_many = _blocking(AsyncClient.reward_many)
    send_events = _blocking(AsyncClient.send_events)
    merge = _blocking(AsyncClient.merge)
    experiments = _blocking(AsyncClient.experiments)
    experiment = _blocking(AsyncClient.experiment)
    put_experiment = _blocking(AsyncClient.put_experiment)
    update_experiment = _blocking(AsyncClient.update_experiment)
    delete_experiment = _blocking(AsyncClient.delete_experiment)
    versions = _blocking(AsyncClient.versions)
    history = _blocking(AsyncClient.history)
    audit = _blocking(AsyncClient.audit)
    unit = _blocking(AsyncClient.unit)
    erase = _blocking(AsyncClient.erase)
    verdict = _blocking(AsyncClient.verdict)
    preview = _blocking(AsyncClient.preview)
    promote = _blocking(AsyncClient.promote)
    rollback = _blocking(AsyncClient.rollback)
    teach = _blocking(AsyncClient.teach)
    models = _blocking(AsyncClient.models)
    model = _blocking(AsyncClient.model)
    put_model = _blocking(AsyncClient.put_model)
    delete_model = _blocking(AsyncClient.delete_model)
    catalogues = _blocking(AsyncClient.catalogues)
    catalogue = _blocking(AsyncClient.catalogue)
    put_items = _blocking(AsyncClient.put_items)
    delete_items = _blocking(AsyncClient.delete_items)
    item = _blocking(AsyncClient.item)
    items = _blocking(AsyncClient.items)
    delete_catalogue = _blocking(AsyncClient.delete_catalogue)
    close = _blocking(AsyncClient.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
