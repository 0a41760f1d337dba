"""The route that says what the caller's key may do."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from propense.api.openapi import errors
from propense.api.parameters import KeyHolder
from propense.domain.callers import ANYONE, Role


class KeyReport(BaseModel):
    name: str | None = Field(description="Null if the service has no keys.")
    role: Role
    experiments: list[str] | None = Field(description="The patterns that it is limited to, if any.")


def key_routes() -> APIRouter:
    router = APIRouter(tags=["operations"], responses=errors(401, 403))

    @router.get("/key")
    async def get_key(caller: KeyHolder) -> KeyReport:
        """The name and the role of the key that is sent."""
        name = None if caller == ANYONE else caller.name
        patterns = list(caller.patterns) if caller.patterns else None
        return KeyReport(name=name, role=caller.role, experiments=patterns)

    return router
