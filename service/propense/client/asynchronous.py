"""The client for asyncio: the deciding calls, and the admin calls."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import quote, urlencode

from propense.client.batches import in_batches
from propense.client.connection import to_json
from propense.client.deciding import Deciding, Id, Json
from propense.domain.names import check_name

_ADMIN_DEADLINE_S = 300


class AsyncClient(Deciding):
    """The client for asyncio. Make one for each event loop, and share it.

    Admin calls return the API's JSON and raise ServiceError. With `if_version`, a change is made
    only if the experiment is still at that version; 0 means that it must not exist yet.
    """

    async def experiments(self) -> list[Json]:
        return list((await self._admin("GET", "experiments"))["experiments"])

    async def experiment(self, name: str) -> Json:
        return await self._admin("GET", _experiment(name))

    async def put_experiment(
        self, name: str, /, *, if_version: int | None = None, **config: Any
    ) -> Json:
        """Creates an experiment, or replaces its whole configuration."""
        return await self._admin("PUT", _experiment(name), if_version, body=config)

    async def update_experiment(
        self, name: str, /, *, if_version: int | None = None, **fields: Any
    ) -> Json:
        """Changes an experiment, replacing only these fields."""
        return await self._admin("PATCH", _experiment(name), if_version, body=fields)

    async def delete_experiment(self, name: str) -> None:
        await self._admin("DELETE", _experiment(name))

    async def versions(
        self, name: str, *, before: int | None = None, limit: int = 20
    ) -> list[Json]:
        query = urlencode({"limit": limit} | ({"before": before} if before else {}))
        reply = await self._admin("GET", f"{_experiment(name)}/versions?{query}")
        return list(reply["versions"])

    async def history(self, name: str, span: str = "minutes") -> Json:
        """Decisions and rewards over the last `minutes`, `day` or `month`."""
        return await self._admin("GET", f"{_experiment(name)}/history?{urlencode({'span': span})}")

    async def audit(
        self, experiment: str | None = None, *, before: int | None = None, limit: int = 100
    ) -> list[Json]:
        """The latest changes, and who made them. `before` takes the `id` of one."""
        query = {"experiment": experiment, "before": before, "limit": limit}
        given = {name: value for name, value in query.items() if value is not None}
        return list((await self._admin("GET", f"audit?{urlencode(given)}"))["events"])

    async def unit(self, unit: Id) -> Json:
        """A person's ids, sticky arms, and latest events and decisions."""
        return await self._admin("GET", f"units/{_in_path(unit)}")

    async def erase(self, unit: Id) -> None:
        """Erases a person from Redis, under all their ids. `propense erase` does so for the log."""
        await self._connection.call(
            "DELETE", f"units/{_in_path(unit)}", _ADMIN_DEADLINE_S, retry=True
        )

    async def verdict(self, name: str) -> Json:
        """The live trial's verdict as `challenger`, which is None if there is no trial."""
        return await self._admin("GET", f"{_experiment(name)}/verdict")

    async def preview(self, name: str, /, **request: Any) -> Json:
        """Each arm's chance for the arguments of `choose`. Nothing is stored or learned."""
        return await self._admin("POST", "preview", body={"experiment": name, **request})

    async def promote(
        self, name: str, *, if_version: int | None = None, require: str | None = None
    ) -> Json:
        """Gives the challenger all the traffic.

        With `require="better"`, it is refused unless the live verdict proves the challenger.
        """
        path = f"{_experiment(name)}/promote"
        return await self._admin("POST", path, if_version, body={"require": require})

    async def rollback(
        self, name: str, version: int | None = None, *, if_version: int | None = None
    ) -> Json:
        """Goes back to `version`, or else to the one before the live one."""
        path = f"{_experiment(name)}/rollback"
        return await self._admin("POST", path, if_version, body={"version": version})

    async def teach(self, name: str, examples: Iterable[Mapping[str, Any]]) -> dict[str, int]:
        """Teaches the policy decisions that were made elsewhere, and counts what became of them."""
        totals: Counter[str] = Counter()
        path = f"{_experiment(name)}/teach"
        for batch in in_batches(enumerate(map(to_json, examples))):
            body = b'{"examples":[%b]}' % b",".join(batch.values())
            totals.update(
                await self._connection.call("POST", path, _ADMIN_DEADLINE_S, body=body, retry=True)
            )
        return dict(totals)

    async def models(self) -> list[Json]:
        return list((await self._admin("GET", "models"))["models"])

    async def model(self, name: str) -> Json:
        return await self._admin("GET", _model(name))

    async def put_model(self, name: str, content: bytes) -> Json:
        """Stores a model, given the content of a file from `propense train`."""
        binary = {"content-type": "application/octet-stream"}
        return await self._admin("PUT", _model(name), body=content, headers=binary)

    async def delete_model(self, name: str) -> None:
        await self._admin("DELETE", _model(name))

    async def catalogues(self) -> list[Json]:
        return list((await self._admin("GET", "catalogues"))["catalogues"])

    async def catalogue(self, name: str) -> Json:
        return await self._admin("GET", _catalogue(name))

    async def put_items(self, name: str, items: Iterable[Mapping[str, Any]]) -> Json:
        """Adds or replaces any number of items, and returns the catalogue's summary."""
        return await self._change_items(name, "items", b"items", items)

    async def delete_items(self, name: str, ids: Iterable[Id]) -> Json:
        return await self._change_items(name, "delete", b"ids", ids)

    async def _change_items(self, name: str, route: str, field: bytes, each: Iterable[Any]) -> Json:
        path, summary = f"{_catalogue(name)}/{route}", None
        for batch in in_batches(enumerate(map(to_json, each))):
            body = b'{"%b":[%b]}' % (field, b",".join(batch.values()))
            summary = await self._connection.call(
                "POST", path, _ADMIN_DEADLINE_S, body=body, retry=True
            )
        return summary or await self.catalogue(name)

    async def item(self, name: str, id: Id) -> Json:
        return await self._admin("GET", f"{_catalogue(name)}/items/{_in_path(id)}")

    async def items(self, name: str, *, cursor: str = "0", limit: int = 100) -> Json:
        """A page of `items`, and the `cursor` of the next."""
        query = urlencode({"cursor": cursor, "limit": limit})
        return await self._admin("GET", f"{_catalogue(name)}/items?{query}")

    async def delete_catalogue(self, name: str) -> None:
        await self._admin("DELETE", _catalogue(name))

    async def aclose(self) -> None:
        await self._connection.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _admin(
        self, method: str, path: str, if_version: int | None = None, **options: Any
    ) -> Json:
        if if_version is not None:
            tag = {"if-match": f'"{if_version}"'} if if_version else {"if-none-match": "*"}
            options["headers"] = tag
        reply: Json = await self._connection.call(
            method, path, _ADMIN_DEADLINE_S, retry=method == "GET", **options
        )
        return reply


def _experiment(name: str) -> str:
    return f"experiments/{check_name(name)}"


def _model(name: str) -> str:
    return f"models/{check_name(name)}"


def _catalogue(name: str) -> str:
    return f"catalogues/{check_name(name)}"


def _in_path(id: Id) -> str:
    return quote(str(id), safe="")
