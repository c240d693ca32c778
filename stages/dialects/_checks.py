"""Converters and validators for the markers in a declaration."""

from collections.abc import Callable, Iterable
from typing import Any

from attrs import Attribute

from stages.dialects.templates import lead, pieces


def spellings(value: str | Iterable[str]) -> tuple[str, ...]:
    """Converts a declared marker, which is one spelling or several."""
    return (value,) if isinstance(value, str) else tuple(value)


def holding(*fields: str, led: bool = True) -> Callable[[object, "Attribute[Any]", str | tuple[str, ...]], None]:
    """Validates templates that may hold only these fields and, if `led`, must start with literal text."""

    def validate(_: object, attribute: "Attribute[Any]", value: str | tuple[str, ...]) -> None:
        for text in spellings(value):
            where = f"{attribute.name}={text!r}"
            try:
                parts = pieces(text)
            except ValueError as error:
                raise ValueError(f"{where}: {error}; write a brace as {{{{ or }}}}") from None
            names = [name for kind, name in parts if kind == "field" and name != "suffix"]
            for name in names:
                if name not in fields or (name != "_" and names.count(name) > 1):
                    allowed = ", ".join(f"{{{each}}}" for each in (*fields, "suffix"))
                    raise ValueError(f"{where} cannot hold {{{name}}} there: it takes {allowed}, each at most once")
            if led and not lead(text):
                raise ValueError(f"{where} must start with literal text")

    return validate
