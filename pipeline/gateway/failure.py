"""An error that the client is told of, in whichever protocol it speaks."""

import re
from collections.abc import Sequence
from typing import Any

from pipeline.serving.serial import Json, dumps

HttpHeaders = Sequence[tuple[bytes, bytes]]

_TOO_LONG = re.compile(
    r"context (?:size|length|window)|maximum (?:model|allowed) length|(?:prompt|input) is too long|than max_seq_len",
    re.IGNORECASE,
)
_PLAIN_CODE = re.compile("[a-z_]{1,40}")


class Failure(Exception):
    """`fields` are those of an OpenAI error object, beside its message. `cause` is what the log may say of it."""

    def __init__(
        self, status: int, message: str, fields: Json | None = None, headers: HttpHeaders = (), cause: str = ""
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.fields, self.headers = status, message, fields or {}, headers
        self.code = self.fields.get("code")
        self.cause = cause or (f"{self.code}: {message}" if self.code else message)

    @property
    def is_refusal(self) -> bool:
        """Whether the upstream may take the request in other words. llama.cpp gives 500 for a template's error."""
        return isinstance(self, Reported) and self.status in (400, 422, 500)


class Reported(Failure):
    """The upstream's own word that it failed."""


class CallThrownAway(Failure):
    """The upstream has failed only because it could not read the model's call."""


def upstream_fault(code: str, message: str, status: int = 502) -> Failure:
    return Failure(status, message, {"code": code})


def not_chat() -> Failure:
    return upstream_fault("upstream_malformed", "the upstream sent something that is not a chat completion")


def reported(body: Any, status: int | None = None, headers: HttpHeaders = ()) -> Failure:
    """An error as the upstream wrote it. One inside a stream has no `status` but that in its own `code`."""
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    message = (fields.get("message") or fields.get("detail") or error) if fields else error
    message = message if isinstance(message, str) else dumps(message).decode() if message else ""
    if status is None and isinstance(code := fields.get("code"), int) and 400 <= code < 600:
        status = code
    if status in (None, 400, 413, 422) and _TOO_LONG.search(message):  # by these, agents know to shorten their history
        status, fields = 400, fields | {"code": "context_length_exceeded"}
    kinds = [kind for kind in (fields.get("code"), fields.get("type")) if _PLAIN_CODE.fullmatch(str(kind))]
    cause = f"the upstream reported {kinds[0] if kinds else 'an error'}"  # its message may quote a prompt or a key
    status = status or 502
    return Reported(status, message or f"the upstream answered with status {status}", fields, headers, cause)
