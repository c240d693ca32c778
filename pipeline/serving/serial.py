"""JSON for the wire. msgspec refuses lone surrogates, which JSON allows and models write, so those take a slow path."""

import json
from collections.abc import Container
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_skim = msgspec.json.Decoder(msgspec.Raw).decode
# Legal in a JSON string, but a client that cuts a stream with `str.splitlines` breaks the event there.
_LINE_BREAKS = [(mark.encode(), json.dumps(mark)[1:-1].encode()) for mark in "\x85\u2028\u2029"]


def dumps(value: Any) -> bytes:
    """UTF-8 JSON on one line, whatever the strings in it hold."""
    try:
        data = _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()
    if not data.isascii():
        for mark, escape in _LINE_BREAKS:
            data = data.replace(mark, escape)
    return data


def loads(data: bytes | str, *, constants: bool = False) -> Any:
    """Raises ValueError. `constants` admits NaN and Infinity, which Python servers write in logprobs."""
    try:
        try:
            return _decode(data)
        except ValueError:
            return json.loads(data, parse_constant=None if constants else _refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def is_object(text: str) -> bool:
    """Whether it is a JSON object. No value is built, so this is quick however many it has."""
    without_surrogates = text.encode(errors="replace").replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")
    try:
        return memoryview(_skim(without_surrogates))[0] == ord("{")
    except (ValueError, RecursionError):
        return False


def present(fields: Json, but: Container[str] = ()) -> Json:
    """The fields that are not null, but for those with these names."""
    return {name: value for name, value in fields.items() if value is not None and name not in but}


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")
