"""An error that the client is told of, in whichever protocol it speaks."""

import re
from collections.abc import Sequence
from typing import Any

from pipeline.serving.serial import Json, dumps

HttpHeaders = Sequence[tuple[bytes, bytes]]

_TOO_LONG = re.compile(
    r"context (?:size|length|window)|maximum (?:model|allowed) length|(?:prompt|input) is too long", re.IGNORECASE
)


class Failure(Exception):
    """`fields` are those of an OpenAI error object, beside its message."""

    def __init__(self, status: int, message: str, fields: Json | None = None, headers: HttpHeaders = ()) -> None:
        super().__init__(message)
        self.status, self.message, self.fields, self.headers = status, message, fields or {}, headers

    @property
    def is_refusal(self) -> bool:
        """Whether the upstream may take the request in other words. llama.cpp gives 500 for a template's error."""
        return isinstance(self, Reported) and self.status in (400, 422, 500)


class Reported(Failure):
    """The upstream's own word that it failed."""


def upstream_fault(code: str, message: str, status: int = 502) -> Failure:
    return Failure(status, message, {"code": code})


def not_chat() -> Failure:
    return upstream_fault("upstream_malformed", "the upstream sent something that is not a chat completion")


def reported(body: Any, status: int | None = None, headers: HttpHeaders = ()) -> Failure:
    """An error as the upstream wrote it. One inside a stream has no `status` but that in its own `code`."""
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    message = (fields.get("message") or fields.get("detail") or error) if fields else error
    if status is None:
        code = fields.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    if not message:
        message = f"the upstream answered with status {status}"
    message = message if isinstance(message, str) else dumps(message).decode()
    if status in (400, 413) and _TOO_LONG.search(message):  # by this code, agents know to shorten the conversation
        fields = fields | {"code": "context_length_exceeded"}
    return Reported(status, message, fields, headers)
