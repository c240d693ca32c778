"""An error that the client is told of, in whichever protocol it speaks."""

from collections.abc import Sequence
from typing import Any

from pipeline.wire.serial import Json, dumps

Headers = Sequence[tuple[bytes, bytes]]


class Failure(Exception):
    """`fields` are those of an OpenAI error object, beside its message."""

    def __init__(self, status: int, message: str, fields: Json | None = None, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status, self.message, self.fields, self.headers = status, message, fields or {}, headers


class Reported(Failure):
    """The upstream's own word that it failed."""


def invalid(param: str, problem: str) -> Failure:
    return Failure(400, f"{param} {problem}", {"param": param})


def upstream_fault(code: str, message: str, status: int = 502) -> Failure:
    return Failure(status, message, {"code": code})


def not_chat() -> Failure:
    return upstream_fault("upstream_malformed", "the upstream sent something that is not a chat completion")


def reported(body: Any, status: int | None = None, headers: Headers = ()) -> Failure:
    """An error as the upstream wrote it. One inside a stream has no `status` but that in its own `code`."""
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    message = (fields.get("message") or fields.get("detail") or error) if fields else error
    if status is None:
        code = fields.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    if not message:
        message = f"the upstream answered with status {status}"
    return Reported(status, message if isinstance(message, str) else dumps(message).decode(), fields, headers)
