"""Serves the console's files. They hold no data: the page calls the API with the user's key."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response

_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # Trusted Types makes the browser refuse any attempt to turn text into markup.
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_FILES = {
    file.name: file.read_bytes()
    for file in (files("propense") / "console").iterdir()
    if file.name.endswith(tuple(_TYPES))
}

PATHS = {"/", *(f"/console/{name}" for name in _FILES)}


def console_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    async def page() -> Response:
        return await asset("index.html")

    @router.get("/console/{name}")
    async def asset(name: str) -> Response:
        if name not in _FILES:
            raise HTTPException(404)
        return Response(_FILES[name], media_type=_TYPES[PurePath(name).suffix], headers=_HEADERS)

    return router
