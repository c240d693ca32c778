"""Decodes and encodes a request's body, while other streams go on.

One call into C cannot be interrupted. So a body's size in values is checked first, and a huge one is encoded in pieces.
"""

from collections.abc import Iterator
from typing import Any

from pipeline.gateway.failure import Failure
from pipeline.serving.serial import Json, dumps, loads

MOST_VALUES = 200_000  # several times those of a conversation that fills a million tokens
MOST_FIELDS = 1000  # at its top, which are copied again and again
_SLICE = 2**16
_LEVELS = 6  # from the top of a body down to the URL of an image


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


def in_pieces(body: Json) -> list[bytes]:
    """Its JSON, in pieces of a size to send."""
    pieces, piece = [], bytearray()
    for part in _parts(body, _LEVELS):
        if len(piece) > _SLICE:
            pieces.append(bytes(piece))
            piece.clear()
        piece += part
    return [*pieces, bytes(piece)]


def _parts(value: Any, levels: int) -> Iterator[bytes]:
    if isinstance(value, str) and len(value) > _SLICE:
        yield b'"'
        yield from (dumps(value[at : at + _SLICE])[1:-1] for at in range(0, len(value), _SLICE))
        yield b'"'
    elif levels and isinstance(value, dict) and value:
        for at, (name, each) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if at else b"{", dumps(name))
            yield from _parts(each, levels - 1)
        yield b"}"
    elif levels and isinstance(value, list) and value and not isinstance(value[0], int):  # token ids are quick
        for at, each in enumerate(value):
            yield b"," if at else b"["
            yield from _parts(each, levels - 1)
        yield b"]"
    else:
        yield dumps(value)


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
