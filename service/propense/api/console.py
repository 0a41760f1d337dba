"""Serves the console and the API's reference. Their files hold no data, so they need no key."""

from pathlib import Path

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
_FOLDER = Path(__file__).parents[1] / "console"
_FILES = {
    file.relative_to(_FOLDER).as_posix(): file.read_bytes()
    for file in _FOLDER.rglob("*")
    if file.suffix in _TYPES
}

PATHS = {"/", "/docs", *(f"/console/{name}" for name in _FILES)}


def console_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    async def page() -> Response:
        return await asset("index.html")

    @router.get("/docs")
    async def reference() -> Response:
        return await asset("reference.html")

    @router.get("/console/{name:path}")
    async def asset(name: str) -> Response:
        if name not in _FILES:
            raise HTTPException(404)
        return Response(_FILES[name], media_type=_TYPES[Path(name).suffix], headers=_HEADERS)

    return router
