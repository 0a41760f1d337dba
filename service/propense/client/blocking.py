"""The client for threads. It runs the asynchronous one, whose deadline covers even a DNS lookup."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from propense.client.asynchronous import AsyncClient

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_starting = threading.Lock()


@cache
def _loop_of(process_id: int) -> asyncio.AbstractEventLoop:
    """This process's event loop. A forked child gets a new one, as it inherits no threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="propense-client", daemon=True).start()
    return loop


def _blocking(
    method: Callable[Concatenate[AsyncClient, Parameters], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["Client", Parameters], Result]:
    @wraps(method)
    def call(self: "Client", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with _starting:
            loop = _loop_of(os.getpid())
        return asyncio.run_coroutine_threadsafe(
            method(self._client, *args, **kwargs), loop
        ).result()

    return cast(Callable[Concatenate["Client", Parameters], Result], call)


class Client:
    """AsyncClient's methods, blocking. Make one and share it: threads and forks are safe."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, deadline_s: float = 3
    ) -> None:
        self._client = AsyncClient(url, api_key, deadline_s)

    choose = _blocking(AsyncClient.choose)
    choose_many = _blocking(AsyncClient.choose_many)
    activate = _blocking(AsyncClient.activate)
    reward = _blocking(AsyncClient.reward)
    reward_many = _blocking(AsyncClient.reward_many)
    experiments = _blocking(AsyncClient.experiments)
    experiment = _blocking(AsyncClient.experiment)
    put_experiment = _blocking(AsyncClient.put_experiment)
    update_experiment = _blocking(AsyncClient.update_experiment)
    delete_experiment = _blocking(AsyncClient.delete_experiment)
    versions = _blocking(AsyncClient.versions)
    promote = _blocking(AsyncClient.promote)
    rollback = _blocking(AsyncClient.rollback)
    models = _blocking(AsyncClient.models)
    model = _blocking(AsyncClient.model)
    put_model = _blocking(AsyncClient.put_model)
    delete_model = _blocking(AsyncClient.delete_model)
    close = _blocking(AsyncClient.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
