"""JSON values that follow a schema, on one line."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from string import digits

from pipeline.grammar.errors import GrammarError
from pipeline.grammar.notation import Notation, either
from pipeline.grammar.order import Member, any_order
from pipeline.grammar.shapes import Array, Constant, Object, Schemas, Shape, Shapes, identity
from pipeline.grammar.text import json_string
from stages.values import strict_json

# Bounded, so that every number is finite and a model cannot go on with digits for ever.
_MOST_DIGITS = 30


class Lexemes:
    """What all of a grammar's JSON shares. No string in it holds one of the `reserved` words unescaped."""

    def __init__(self, rules: Notation, reserved: Sequence[str]) -> None:
        self.rules, self.reserved = rules, reserved

    @cached_property
    def string(self) -> str:
        return json_string(self.rules, self.reserved)

    @cached_property
    def comma(self) -> str:
        return self.rules.lexeme("comma", '"," " "?')

    @cached_property
    def integer(self) -> str:
        first, digit = self.rules.chars(digits[1:]), self.rules.chars(digits)
        return self.rules.lexeme("integer", f'"-"? ("0" | {first} {digit}{{0,{_MOST_DIGITS - 1}}})')

    @cached_property
    def number(self) -> str:
        digit = self.rules.chars(digits)
        exponent = f'{self.rules.chars("eE")} ("+"? {digit}{{1,2}} | "-" {digit}{{1,3}})'
        return self.rules.lexeme("number", f'{self.integer} ("." {digit}{{1,{_MOST_DIGITS}}})? ({exponent})?')

    def scalar(self, kind: str) -> str:
        if kind in ("boolean", "null"):
            return '"null"' if kind == "null" else '("true" | "false")'
        return self.string if kind == "string" else self.integer if kind == "integer" else self.number

    def key(self, string: str) -> str:
        return self.rules.key(f'{string} ":" " "?')

    def constant(self, value: object) -> str:
        return self.rules.literal(self.spelling(value))

    def spelling(self, value: object) -> str:
        if not isinstance(value, str):
            try:
                return json.dumps(value, allow_nan=False)
            except ValueError:
                raise GrammarError(f"the constant {value!r} is not JSON") from None
        text = strict_json.dumps(value)
        for word in self.reserved:
            if word in text:
                text = re.sub(f"(?={re.escape(word)}).", rf"\\u{ord(word[0]):04x}", text)
        return text


class Values:
    """The JSON values of one tool."""

    def __init__(self, lexemes: Lexemes, shapes: Shapes) -> None:
        self.lexemes, self.rules, self.shapes = lexemes, lexemes.rules, shapes
        self._names: dict[frozenset[int], str] = {}

    def value(self, schemas: Schemas) -> str | None:
        """The rule for a value, or None if there is no such value."""
        key = identity(schemas)
        if key in self._names:
            return self._names[key]
        shapes = self.shapes.of(schemas)
        if not any(isinstance(shape, (Array, Object)) for shape in shapes):
            return self.rules.lexeme("scalar", *dict.fromkeys(map(self.shape, shapes))) if shapes else None
        self._names[key] = name = self.rules.name("value")  # named first, since it may hold itself
        self.rules.define(name, " | ".join(dict.fromkeys(map(self.shape, shapes))))
        return name

    def shape(self, shape: Shape) -> str:
        if isinstance(shape, Array):
            return self._array(shape)
        if isinstance(shape, Object):
            return self.object(shape, None if shape.members else self.lexemes.string)
        return self.lexemes.constant(shape.value) if isinstance(shape, Constant) else self.lexemes.scalar(shape.kind)

    def object(self, shape: Object, free_key: str | None) -> str:
        """An object with its declared keys or, given the expression for one, with keys of the model's choosing."""
        lexemes, close = self.lexemes, self.rules.closing("}")
        if free_key and (value := self.value(shape.others)):
            member = f"{lexemes.key(free_key)} {value}"
            return f'"{{" ({member} ({lexemes.comma} {member})*)? {close}'
        members = [
            Member(f"{lexemes.key(lexemes.constant(str(key)))} {value}", key in shape.required)
            for key, schemas in shape.members.items()
            if (value := self.value(schemas))
        ]
        return f'"{{" {any_order(self.rules, members, lexemes.comma, close)}'

    def _array(self, shape: Array) -> str:
        comma, close = self.lexemes.comma, self.rules.closing("]")
        slots = [self.value(schemas) for schemas in (*(shape.first or [shape.rest]), shape.rest)]
        if None in slots:  # the array must end before an item that cannot be written
            slots = slots[: slots.index(None) + 1]
        *first, rest = slots
        first = first[: shape.most]
        least, most = max(shape.least - len(first), 0), None if shape.most is None else shape.most - len(first)
        text = close
        if rest and most != 0:
            count = "*" if (least, most) == (0, None) else f"{{{least},{'' if most is None else most}}}"
            text = f"({comma} {rest}){count} {close}"
        for index, item in reversed(list(enumerate(first))):
            options = [f"{comma} {item} {text}" if index else f"{item} {text}"]
            text = self.rules.rule("items", either(*options, close) if index >= shape.least else options[0])
        return f'"[" {text}'
