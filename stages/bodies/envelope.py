"""A JSON object that holds the name as well as the arguments, in either order."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from attrs import frozen

from stages.bodies.base import Body
from stages.bodies.objects import JSON
from stages.reading.cursor import Reader
from stages.reading.patterns import BLANKS, Pattern, maybe, named, one_of, run, template
from stages.spans import Argument
from stages.values import strict_json

if TYPE_CHECKING:
    from stages.dialects.declaration import Call, Form
    from stages.reading.block import Block

_ARGUMENTS = ("arguments", "parameters")
_KEYS = ("name", "id", "type", *_ARGUMENTS)


@frozen
class Envelope(Body):
    """`{"name": "ping", "arguments": {"host": "db1"}}`"""

    holds_name: ClassVar[bool] = True

    def starts(self, call: Call, form: Form) -> list[Pattern]:
        if not form.plain:  # the first is a case of the second, and spares the reader being woken before the name
            return [(*template('{{ "name" : "'), run('[^"\n]'), '"'), ("{", BLANKS, '"')]
        opener = ("{", BLANKS, maybe(*template('"type" : "function" , ')))
        arguments = one_of(*((f'"{key}"',) for key in _ARGUMENTS))
        any_key = one_of(*((f'"{key}"',) for key in _KEYS))
        return [
            (*opener, *template('"name" : "'), named("name", run('[^"\n]')), *template('" , '), any_key),
            (*opener, arguments, *template(" : {{")),
        ]

    def reader(self, call: Call, form: Form) -> Callable[[Block], Reader[None]]:
        return _read


def _read(block: Block) -> Reader[None]:
    cursor, plain = block.cursor, block.form.plain
    seen: set[str] = set()
    choice = JSON.first
    while (key := JSON.member(block, choice)) is not False:
        if key is True:
            yield
            continue
        choice, start = JSON.next, cursor.offset
        key = "arguments" if key in _ARGUMENTS else key
        if key in seen or (plain and key not in _KEYS):
            raise block.broken(False)
        seen.add(key)
        if key == "arguments" and cursor.text.startswith("{", cursor.pos):
            yield from JSON.read(block)
            continue
        json = JSON.simple_value(cursor) or (yield from JSON.value(block))
        text = strict_json.string(json) if json.startswith('"') else None
        if key == "name" and text:
            block.open(text, late="arguments" in seen)
        elif key == "arguments" and (text is not None or (json == "null" and not plain)):
            _report_encoded(block, start, text or "{}")
        elif key == "id":
            block.id = text
        elif key in ("name", "arguments"):
            raise block.broken(False)
        elif key != "type":
            block.note("stray_text", start, json)
    # Unknown keys with no `arguments` beside them may be the arguments, and a call without them would be another call.
    if "name" not in seen or ("arguments" not in seen and (plain or not seen.issubset(_KEYS))):
        raise block.broken(False)


def _report_encoded(block: Block, start: int, text: str) -> None:
    """The arguments came as a string that holds their JSON."""
    try:
        members = strict_json.members(text, block.options.limits.depth)
    except ValueError:
        raise block.broken(False) from None
    block.spans += [Argument("", key, "literal", start, json) for key, json in members]
    block.note("repaired_json", start, block.cursor.since(start))
