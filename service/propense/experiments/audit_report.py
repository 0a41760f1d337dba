"""The audit trail, as far as a caller may see it."""

from datetime import UTC, datetime

from pydantic import BaseModel, Field

from propense.domain.callers import Caller
from propense.store.audit_trail import AuditEntry, read_audit
from propense.store.redis.link import Link


class AuditEvent(AuditEntry):
    id: int = Field(description="Give the last as `before` to get the next page.")
    time: datetime


class AuditPage(BaseModel):
    events: list[AuditEvent] = Field(description="Newest first.")


async def audit_page(
    link: Link, caller: Caller, experiment: str | None, before: int | None, limit: int
) -> AuditPage:
    events = []
    async for at_us, change in read_audit(link, before):
        is_wanted = experiment in (None, change.experiment)
        if is_wanted and caller.reaches(
            change.experiment or change.model or change.catalogue or ""
        ):
            time = datetime.fromtimestamp(at_us / 1e6, UTC)
            events.append(AuditEvent(**dict(change), id=at_us, time=time))
            if len(events) == limit:
                break
    return AuditPage(events=events)
