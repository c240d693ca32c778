"""Decodes and encodes a request's body, while other streams go on.

One call into C cannot be interrupted. So a body's size in values is checked first, and a huge one is done in pieces.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pipeline.gateway.failure import Failure
from pipeline.serving.serial import Json, dumps, loads

MOST_VALUES = 200_000  # several times those of a conversation that fills a million tokens
MOST_FIELDS = 1000  # at its top, which are copied again and again
HUGE = 2**22  # bytes of a body that would take too long to decode, encode or copy in one go
_SLICE = 2**16
_WIDE = re.compile(r"[^\x00-\xff]")
_MEDIA = ("url", "image_url", "data", "file_data")  # the fields that hold base64
_LEVELS = 6  # from the top of a body down to the URL of an image
# A string can be cut before an escape, unless that splits a surrogate pair, or before a character that is in no escape.
_CUT = re.compile(rb"\\(?!u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..)\\|(?<=[^\\]{5})[^\\\x80-\xbf]")


def decoded(body: bytes, most_bytes: int) -> Any:
    """Raises `Failure`. The text of a huge body must fit in `most_bytes` of memory."""
    if len(body) > MOST_VALUES and _has_too_many_values(body):
        raise Failure(413, f"the request's body has more than {MOST_VALUES} JSON values")
    try:
        value = _loads_in_pieces(body, most_bytes) if len(body) > HUGE else loads(body)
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


def _loads_in_pieces(body: bytes, most_bytes: int) -> Any:
    """Each string is decoded on its own. In the JSON that is left, its number stands for it."""
    masked, at = b"".join(_masked(body)), 0
    rest: list[bytes] = []
    strings: list[list[str]] = []
    while (start := masked.find(b'"', at)) >= 0:
        if (end := masked.find(b'"', start + 1)) < 0:
            raise ValueError("a string never ends")
        rest.append(b'%b"%d"' % (body[at:start], len(strings)))
        strings.append([loads(b'"%b"' % body[a:b]) for a, b in _cuts(masked, start + 1, end)])
        at = end + 1
    _check_width(strings, most_bytes // 4)

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {filled(name): filled(each) for name, each in value.items()}
        if isinstance(value, list):
            return [filled(each) for each in value]
        return "".join(strings[int(value)]) if isinstance(value, str) else value

    try:
        return filled(loads(b"".join([*rest, body[at:]])))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _check_width(strings: list[list[str]], most: int) -> None:
    """One emoji makes Python keep a whole text at four bytes a character, and any two texts may be joined later."""
    texts = [piece for name, pieces in pairwise([[""], *strings]) if not _is_media(name[0], pieces) for piece in pieces]
    if sum(map(len, texts)) > most and any(not piece.isascii() and _WIDE.search(piece) for piece in texts):
        raise Failure(413, f"the request's text has more than {most} characters, and they are not all Latin-1")


def _is_media(name: str, pieces: list[str]) -> bool:
    return name in _MEDIA and " " not in pieces[0] and all(map(str.isascii, pieces))


def _cuts(masked: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    while (at := start + _SLICE) < end - 64:
        found = _CUT.search(masked, at, at + 64)  # only what is no UTF-8 has no such place
        yield start, (start := found.start() if found else at)
    yield start, end


def _masked(body: bytes) -> Iterator[bytes]:
    """The body in slices, with `_` for each backslash or quote that is escaped."""
    at = 0
    while at < len(body):
        piece = body[at : at + _SLICE].replace(b"\\\\", b"\\_").replace(b'\\"', b"\\_")
        piece = piece.removesuffix(b"\\") or piece  # the next slice has what that escapes
        at += len(piece)
        yield piece


def _has_too_many_values(body: bytes) -> bool:
    """Each value but the first comes after a comma or a bracket that is in no string."""
    count = in_string = 0
    for piece in _masked(body):
        parts = piece.split(b'"')
        count += sum(map(b"".join(parts[in_string::2]).count, (b",", b"[", b"{")))
        in_string = (in_string + len(parts) - 1) % 2
        if count > MOST_VALUES:
            return True
    return False
