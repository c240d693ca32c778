"""Writes a dialect as the Python module that declares it."""

from collections.abc import Iterator
from typing import Any

import attrs

from stages.dialects import Dialect, Form, Think

_WIDTH = 120
_ABOUT = '''"""A dialect that was learnt from a chat template. Edit it freely.

Saved as mine.py, it is `--dialect mine:LEARNT` to the commands, and `dialect=LEARNT` in Python.
"""
'''


def module(dialect: Dialect) -> str:
    """Its think markers and forms get names of their own, because `known_only` may mention them again."""
    names: dict[object, str] = {}
    for word, parts in (("THINK", dialect.think), ("FORM", dialect.forms)):
        names |= {part: f"{word}_{number}" if number > 1 else word for number, part in enumerate(parts, 1)}
    imports: dict[str, set[str]] = {}
    for each in _used(dialect):
        imports.setdefault("stages.dialects" if isinstance(each, type) else each.__module__, set()).add(each.__name__)
    lines = [f"from {package} import {', '.join(sorted(imports[package]))}" for package in sorted(imports)]
    lines += ["", *(_written(part, {}, f"{name} = ") for part, name in names.items())]
    return "\n".join([_ABOUT, *lines, "", _written(dialect, names, "LEARNT = "), ""])


def _given(declared: Any) -> dict[str, Any]:
    """The fields that are not at their defaults."""
    fields = ((field, getattr(declared, field.name)) for field in attrs.fields(type(declared)))
    return {field.name: value for field, value in fields if value != field.default}


def _used(value: Any) -> Iterator[Any]:
    """The classes and functions that a declaration needs."""
    if attrs.has(type(value)):
        yield type(value)
        value = tuple(_given(value).values())
    if isinstance(value, tuple):
        for item in value:
            yield from _used(item)
    elif callable(value):
        yield value


def _written(value: Any, names: dict[object, str], before: str = "", indent: str = "") -> str:
    """On one line if that fits, and else with a line for each item. `repr` escapes what a terminal would act on."""
    if isinstance(value, (Think, Form)) and value in names:
        return indent + before + names[value]
    if isinstance(value, str):
        text = repr(value)
        return indent + before + (text if '"' in value else f'"{text[1:-1]}"')
    if attrs.has(type(value)):
        opener, closer = f"{type(value).__name__}(", ")"
        items = [(f"{name}=", item) for name, item in _given(value).items()]
    elif isinstance(value, tuple):
        opener, closer, items = "[", "]", [("", item) for item in value]
    else:
        return indent + before + (value.__name__ if callable(value) else repr(value))
    flat = [_written(item, names, label) for label, item in items]
    line = f"{indent}{before}{opener}{', '.join(flat)}{closer}"
    if len(line) < _WIDTH and "\n" not in line:
        return line
    rows = "".join(f"{_written(item, names, label, indent + '    ')},\n" for label, item in items)
    return f"{indent}{before}{opener}\n{rows}{indent}{closer}"
