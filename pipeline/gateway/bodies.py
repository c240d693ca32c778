"""Decodes a request's body. One call into C cannot be interrupted, so its size in values is checked first."""

from typing import Any

from pipeline.gateway.failure import Failure
from pipeline.serving.serial import loads

MOST_VALUES = 200_000  # several times those of a conversation that fills a million tokens
MOST_FIELDS = 1000  # at its top, which are copied again and again
_SLICE = 2**16


def decoded(body: bytes) -> Any:
    """Raises `Failure`."""
    if len(body) > MOST_VALUES and _has_too_many_values(body):
        raise Failure(413, f"the request's body has more than {MOST_VALUES} JSON values")
    try:
        value = loads(body)
    except ValueError as error:
        raise Failure(400, f"the body is not JSON: {error}", cause="the body is not JSON") from None
    if isinstance(value, dict) and len(value) > MOST_FIELDS:
        raise Failure(413, f"the request's body has more than {MOST_FIELDS} fields")
    return value


def _has_too_many_values(body: bytes) -> bool:
    """Each value but the first comes after a comma or a bracket that is in no string."""
    count, in_string, escape = 0, 0, b""
    for at in range(0, len(body), _SLICE):
        plain = (escape + body[at : at + _SLICE]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape, parts = b"\\" if plain.endswith(b"\\") else b"", plain.split(b'"')
        count += sum(map(b"".join(parts[in_string::2]).count, (b",", b"[", b"{")))
        in_string = (in_string + len(parts) - 1) % 2
        if count > MOST_VALUES:
            return True
    return False
