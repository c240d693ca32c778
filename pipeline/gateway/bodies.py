"""Decodes and encodes a request's body, while other streams go on.

One call into C cannot be interrupted. So a body's size in values is checked first, and a huge one is done in pieces.
"""

import re
from collections.abc import Iterator
from typing import Any

from pipeline.gateway.failure import Failure
from pipeline.serving.serial import Json, dumps, loads

MOST_VALUES = 100_000  # those of some 3,000 turns of an agent
MOST_FIELDS = 1000  # at its top, which are copied again and again
HUGE = 2**22  # bytes of a body that would take too long to decode, encode or copy in one go
# Any two texts may be joined later, and one emoji makes Python keep them at four bytes a character. So text may have
# only a part of the body's limit. By default that is still well over a million tokens.
_TEXT_SHARE = 6
_SLICE = 2**16
# Where a message has its media, which is never joined to text. A block's `input` is the arguments of a call.
_MEDIA = re.compile(r"/(messages|input)(/content|/output)+(/(?!input/)\w+)?/(url|image_url|data|file_data)")
_LEVELS = 6  # from the top of a body down to the URL of an image
# A string can be cut before an escape, unless that splits a surrogate pair, or before a character that is in no escape.
_CUT = re.compile(rb"\\(?!u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..)\\|(?<=[^\\]{5})[^\\\x80-\xbf]")


def decoded(body: bytes, most_bytes: int) -> Any:
    """Raises `Failure`."""
    if len(body) > MOST_VALUES and _has_too_many_values(body):
        raise Failure(413, f"the request's body has more than {MOST_VALUES} JSON values")
    try:
        value = _loads_in_pieces(body, most_bytes // _TEXT_SHARE) if len(body) > HUGE else loads(body)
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


def _outlined(body: bytes) -> tuple[Any, list[list[str]]]:
    """Each string is decoded in pieces. In the JSON that is left, the *outline*, its number stands for it."""
    masked, at = b"".join(_masked(body)), 0
    rest: list[bytes] = []
    strings: list[list[str]] = []
    while (start := masked.find(b'"', at)) >= 0:
        if (end := masked.find(b'"', start + 1)) < 0:
            raise ValueError("a string never ends")
        rest.append(b'%b"%d"' % (body[at:start], len(strings)))
        strings.append([loads(b'"%b"' % body[a:b]) for a, b in _cuts(masked, start + 1, end)])
        at = end + 1
    return loads(b"".join([*rest, body[at:]])), strings


def _loads_in_pieces(body: bytes, most_text: int) -> Any:
    outline, strings = _outlined(body)

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {filled(name): filled(each) for name, each in value.items()}
        if isinstance(value, list):
            return [filled(each) for each in value]
        return "".join(strings[int(value)]) if isinstance(value, str) else value

    try:
        if sum(len(piece) for pieces in strings for piece in pieces) - _media_size(outline, "", strings) > most_text:
            raise Failure(413, f"the request has over {most_text} characters beside its media (a sixth of --max-body)")
        return filled(outline)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _media_size(outline: Any, place: str, strings: list[list[str]]) -> int:
    """`place` has the names of the fields from the top of the body down to here."""
    if isinstance(outline, list):
        return sum(_media_size(each, place, strings) for each in outline)
    if isinstance(outline, dict) and len(place) < 64:
        fields = {strings[int(name)][0][:64]: each for name, each in outline.items()}
        if isinstance(kind := fields.get("type"), str) and strings[int(kind)] in (["text"], ["content"]):
            return 0  # the `data` of such a document is text
        return sum(_media_size(each, f"{place}/{name}", strings) for name, each in fields.items())
    pieces = strings[int(outline)] if isinstance(outline, str) and _MEDIA.fullmatch(place) else []
    return sum(map(len, pieces)) if all(map(str.isascii, pieces)) else 0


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
