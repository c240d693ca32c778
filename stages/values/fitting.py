"""The one fitting of a value to its schema: raw text gets a type, and so does a JSON string where none is allowed."""

import contextlib
import json
import re
from decimal import Decimal
from typing import Any, Final, Literal, TypeAlias

from stages.values import literals, strict_json
from stages.values.schema import STRING, Schema, Types

# How a value came to fit, as the kind of note that it leaves. One that is omitted is empty or null, and may not be.
Fit: TypeAlias = Literal["repaired_json", "repaired_type", "type_mismatch", "omitted_argument"] | None

_is_scalar: Final = re.compile(strict_json.SCALAR).fullmatch
_TYPE_BY_FIRST: Final = {"{": "object", "[": "array", "t": "boolean", "f": "boolean", "n": "null", '"': "string"}


def is_string(text: str, types: Types) -> bool:
    """Whether a value that starts with this text is a string, whatever follows."""
    if types is None or "string" not in types or not types.isdisjoint(("integer", "boolean", "array", "object")):
        return False
    word = text.strip()
    return "null" not in types or not ("null".startswith(word) or "None".startswith(word))


def allows_string(types: Types) -> bool:
    return types is None or "string" in types or any(type(each) is tuple for each in types)


def kind_of(value: str) -> str:
    """The type of some strict JSON."""
    return "integer" if value.isdigit() else _TYPE_BY_FIRST.get(value[0], "number")


def typed(text: str, types: Types, most: int) -> tuple[str, Fit]:
    """The JSON for a value that was written as bare text."""
    if types is STRING or (types is not None and ((text,) in types or ("string" in types and is_string(text, types)))):
        return strict_json.written(text), None
    value, fit = (text, None) if _is_scalar(text) is not None else _read(text, most, types is not None)
    kind = kind_of(value) if value else "string"
    if kind == "number" and types is not None and "number" not in types and (whole := _whole(value)):
        value, kind = whole, "integer"
    if kind != "string" and (types is None or kind in types):
        return value, fit
    if types is None or "string" in types:
        return strict_json.written(text), None
    return strict_json.written(text), "omitted_argument" if kind == "null" or not text.strip() else "type_mismatch"


def retyped(string: str, types: Types, most: int) -> tuple[str, Fit]:
    """The JSON for a string. If the schema allows none, and it holds a value of a wanted type, that value."""
    if allows_string(types):
        return strict_json.written(string), None
    value = typed(string, types, most)[0]
    return value, "type_mismatch" if value[0] == '"' else "repaired_type"


def declared_json(text: str, types: Types, most: int) -> tuple[str, Fit]:
    """The JSON for a value whose markup says that it is JSON. Where only a string will do, that mark was a slip."""
    value, fit = _read(text, most, True)
    if types is STRING and value[:1] != '"' and value != "null":
        return strict_json.written(text), "repaired_type"
    return (value, fit) if value else (strict_json.written(text), "type_mismatch")


def fitted(value: str, outer: Schema, key: str, most: int) -> tuple[str, Fit]:
    """A key's JSON with each string in it `retyped`, at any depth. If none changes it stays as it was written."""
    if '"' not in value or (allows_string(outer.types(key)) if value[0] == '"' else not outer.may_bar_strings(key)):
        return value, None
    fits: set[Fit] = set()
    new = _refit(json.loads(value), outer.member(key), most, fits)
    if "repaired_type" in fits:
        return strict_json.normalise(strict_json.written(new), most)[0], "repaired_type"
    return value, "type_mismatch" if "type_mismatch" in fits else None


def _refit(value: Any, schema: Schema, most: int, fits: set[Fit]) -> Any:
    if isinstance(value, str) and not allows_string(schema.own_types):
        text, fit = retyped(value, schema.own_types, most)
        fits.add(fit)
        value = json.loads(text)
    if isinstance(value, dict):
        return {key: _refit(each, schema.member(key), most, fits) for key, each in value.items()}
    if isinstance(value, list):
        return [_refit(each, schema.item(index), most, fits) for index, each in enumerate(value)]
    return value


def _read(text: str, most: int, repairs: bool) -> tuple[str, Fit]:
    """The JSON that a text stands for, or "". With no schema to say that it is JSON, nothing is repaired."""
    try:
        if not repairs:
            value, has_changed = strict_json.normalise(text, most)
            return value, "repaired_json" if has_changed else None
        value, rung = literals.read(text, most)
        return value, "repaired_json" if rung == "repaired" else None
    except ValueError:
        return "", None


def _whole(number: str) -> str | None:
    if number.lstrip("-").isdigit():
        return number
    with contextlib.suppress(ArithmeticError):
        if (value := Decimal(number)) == value.to_integral_value():
            return str(int(value)) if value else "0"
    return None
