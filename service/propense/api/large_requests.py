"""Hands a large request to the worker's helper process, and has it answered there."""

from typing import NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGE_BYTES = 128 * 1024
_MOST_SUBJECTS = 10_000


class LargeBodyError(Exception):
    """A batch holds a large request, and has not been begun."""


class LargeReplies:
    """The experiments about which a reply has been large, and the list of all if that has been."""

    def __init__(self) -> None:
        self._subjects: set[str] = set()

    def are_likely(self, path: str) -> bool:
        return _subject_of(path) in self._subjects

    def watch(self, path: str, send: Send) -> Send:
        async def send_and_note(message: Message) -> None:
            if len(message.get("body", b"")) > LARGE_BYTES:
                if len(self._subjects) >= _MOST_SUBJECTS:
                    self._subjects.clear()
                self._subjects.add(_subject_of(path))
            await send(message)

        return send_and_note


def _subject_of(path: str) -> str:
    return "/".join(path.split("/")[:3])


class WholeRequest(NamedTuple):
    scope: Scope
    body: bytes

    async def messages_from(self, app: ASGIApp) -> list[Message]:
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        await app(self.scope, replaying(self.body), keep)
        return messages


def replaying(body: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": body, "more_body": False}

    return receive
