"""The client's one I/O boundary: a request, its retries, and a deadline over all of it."""

import asyncio
import json
import random
from collections.abc import Mapping
from typing import Any
from uuid import UUID

import httpx

from propense.domain.errors import ServiceError, SetupError

_ATTEMPTS = 4
_FIRST_PAUSE_S = 0.01


def _plain(value: Any) -> Any:
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if not hasattr(value, "tolist"):  # as NumPy's and pandas's values have
        raise TypeError(f"{type(value).__name__} is not JSON serializable")
    return value.tolist()


def to_json(body: Mapping[str, Any]) -> bytes:
    # NaN goes out as it is, so that the service's refusal names the field.
    return json.dumps(body, default=_plain).encode()


class Connection:
    def __init__(self, url: str, api_key: str | None) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise SetupError("the service's URL must begin with http:// or https://")
        if api_key and not (api_key.isascii() and api_key.isprintable() and " " not in api_key):
            raise SetupError("an API key has only ASCII characters, and no spaces or line breaks")
        self._headers = {"content-type": "application/json"}
        if api_key:
            self._headers["authorization"] = f"Bearer {api_key}"
        self._url = url
        self._tls = httpx.create_ssl_context()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._reset()

    def _reset(self) -> None:
        """Starts a new pool, without touching the sockets of the old one."""
        try:
            # httpx's own timeouts are for each read, so a trickling reply could outlast them all.
            self._http = httpx.AsyncClient(
                base_url=self._url, headers=self._headers, verify=self._tls, timeout=None
            )
        except httpx.InvalidURL as error:
            raise SetupError(f"the service's URL is not valid: {error}") from None

    def _follow_loop(self) -> None:
        """Starts a new pool after a fork or in a second `asyncio.run`, where the old fails."""
        loop = asyncio.get_running_loop()
        if self._loop not in (None, loop):
            self._reset()
        self._loop = loop

    async def call(
        self,
        method: str,
        path: str,
        deadline_s: float,
        *,
        body: Mapping[str, Any] | None = None,
        retry: bool = False,
        **options: Any,
    ) -> Any:
        """The reply's JSON. Use `retry` only where a repeat does no harm."""
        if body is not None:
            options["content"] = to_json(body)
        self._follow_loop()
        try:
            async with asyncio.timeout(deadline_s) as deadline:
                for attempt in range(_ATTEMPTS - 1 if retry else 0):
                    try:
                        return await self._once(method, path, options)
                    except ServiceError as error:
                        pause_s = (
                            error.retry_after_s + _FIRST_PAUSE_S * 3**attempt * random.random()
                        )
                        resumes_at = asyncio.get_running_loop().time() + pause_s
                        if not error.is_outage or resumes_at >= (deadline.when() or 0):
                            raise
                    await asyncio.sleep(pause_s)
                return await self._once(method, path, options)
        except TimeoutError:
            raise ServiceError(f"Propense did not answer within {deadline_s:g} s") from None

    async def _once(self, method: str, path: str, options: Mapping[str, Any]) -> Any:
        try:
            reply = await self._http.request(method, path, **options)
        except httpx.RequestError as error:
            where = self._http.base_url.netloc.decode()
            raise ServiceError(f"cannot reach Propense at {where}: {error or 'cut off'}") from None
        status, pause = reply.status_code, reply.headers.get("retry-after", "")
        try:
            document = None if status == 204 else reply.json()
            if reply.is_success:
                return document
            code, message = (str((document or {})["error"][key]) for key in ("code", "message"))
        except (ValueError, KeyError, TypeError):
            code, message = None, f"the reply, HTTP {status}, is not Propense's; check the URL"
        if code == "unauthorized":
            message = "the service does not know this client's api_key, or it has none"
        raise ServiceError(message, status, code, int(pause) if pause.isdecimal() else 0)

    async def close(self) -> None:
        self._follow_loop()
        await self._http.aclose()
