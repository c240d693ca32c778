"""JSON values that follow a schema."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from string import ascii_letters, digits

from pipeline.grammar._errors import GrammarError
from pipeline.grammar._order import Member, Orders
from pipeline.grammar._rules import Loose, Segment, either
from pipeline.grammar._shapes import ArrayShape, Constant, ObjectShape, Schemas, Shapes, ValueShape, identity
from pipeline.grammar._speller import Speller
from pipeline.grammar._text import FreeText, json_string
from stages.dialects.templates import escaped
from stages.values import strict_json

# Bounded, so that every number is finite and a model cannot go on with digits for ever.
_MOST_DIGITS = 30
_BARE_KEY = re.compile(r"[\w$@#./-]+(?: [\w$@#./-]+)*")


class Lexemes:
    """What all of a grammar's JSON shares. No string in it holds one of the `reserved` words unescaped."""

    def __init__(self, speller: Speller, orders: Orders, reserved: Sequence[str]) -> None:
        self.speller, self.rules, self.orders, self.reserved = speller, speller.rules, orders, reserved

    @cached_property
    def string(self) -> str:
        return json_string(self.rules, self.reserved)

    @cached_property
    def comma(self) -> str:
        return self.opening(",")

    def opening(self, mark: str) -> str:
        return self.speller.phrase(escaped(mark) + "{indent}")

    def closing(self, bracket: str) -> str:
        return self.rules.closing(self.speller.phrase("{indent}" + escaped(bracket)))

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

    @cached_property
    def word(self) -> Loose:
        """The name of an argument, where the model may choose it."""
        first, other = self.rules.chars(ascii_letters + "_"), self.rules.chars(ascii_letters + digits + "_.-")
        return Loose(f"{first} {other}{{0,63}}")

    def member(self, name: str, value: str) -> str:
        return self._member(value, self.spelling(name))

    def free_member(self, value: str, is_argument: bool) -> str:
        """One with a key of the model's choosing."""
        return self._member(value, '"', self.word, '"') if is_argument else self._member(value, Loose(self.string))

    def _member(self, value: str, *key: Segment) -> str:
        return f"{self.rules.key(*key, *self.speller.parts(':{space}'))} {value}"

    def item(self, value: str) -> str:
        return value

    def one_of(self, scalars: Sequence[str]) -> str:
        return self.rules.lexeme("scalar", *scalars)

    def constant(self, value: object) -> str:
        return self.rules.literal(self.spelling(value))

    def spelling(self, value: object) -> str:
        if not isinstance(value, str):
            try:
                return json.dumps(value, allow_nan=False)
            except ValueError:
                raise GrammarError(f"the constant {value!r} is not JSON") from None
        text = strict_json.written(value)
        for word in self.reserved:
            if word in text:
                text = re.sub(f"(?={re.escape(word)}).", rf"\\u{ord(word[0]):04x}", text)
        return text


class BareLexemes(Lexemes):
    """The same for Gemma's notation, where keys have no quotes, and a string is raw text between two markers."""

    def __init__(self, speller: Speller, orders: Orders, quote: str) -> None:
        super().__init__(speller, orders, [quote])
        self._quote = quote

    @cached_property
    def string(self) -> str:
        return self.rules.phrase(self._quote, Loose(FreeText(self.rules, self.reserved).any()), self._quote)

    def member(self, name: str, value: str) -> str:
        return self._member(value, bare_key(name))

    def free_member(self, value: str, is_argument: bool) -> str:
        return self._member(value, self.word)

    def one_of(self, scalars: Sequence[str]) -> str:
        return self.rules.rule("scalar", *scalars)  # a string may have tokens in it

    def constant(self, value: object) -> str:
        if not isinstance(value, str):
            return super().constant(value)
        return self.rules.phrase(self._quote, raw(value, self.reserved), self._quote)


def bare_key(name: str) -> str:
    if not _BARE_KEY.fullmatch(name):
        raise GrammarError(f"the key {name!r} cannot be written without quotes")
    return name


def raw(text: str, reserved: Sequence[str]) -> str:
    """A constant, for a place that has no escapes."""
    if any(word in text for word in reserved):
        raise GrammarError(f"the value {text!r} cannot be written in this dialect so that the parser reads it back")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise GrammarError(f"the value {text!r} holds a lone surrogate, which a model cannot write")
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
        containers = [shape for shape in shapes if isinstance(shape, (ArrayShape, ObjectShape))]
        scalars = self.scalars([shape for shape in shapes if not isinstance(shape, (ArrayShape, ObjectShape))], schemas)
        if not containers:
            return scalars
        self._names[key] = name = self.rules.name("value")  # named first, since it may hold itself
        self.rules.define(name, " | ".join(dict.fromkeys(filter(None, (scalars, *map(self.shape, containers))))))
        return name

    def scalars(self, shapes: list[ValueShape], schemas: Schemas) -> str | None:
        return self.lexemes.one_of(list(dict.fromkeys(map(self.shape, shapes)))) if shapes else None

    def shape(self, shape: ValueShape) -> str:
        if isinstance(shape, ArrayShape):
            return self._array(shape)
        if isinstance(shape, ObjectShape):
            return self.object(shape)
        return self.lexemes.constant(shape.value) if isinstance(shape, Constant) else self.lexemes.scalar(shape.kind)

    def object(self, shape: ObjectShape, is_arguments: bool = False) -> str:
        """An object with its declared keys or, if it has none, with keys of the model's choosing."""
        lexemes, close = self.lexemes, self.lexemes.closing("}")
        if (shape.takes_any_argument if is_arguments else not shape.members) and (value := self.value(shape.others)):
            member = lexemes.free_member(value, is_arguments)
            return f"{lexemes.opening('{')} ({member} ({lexemes.comma} {member})*)? {close}"
        members = [
            Member(lexemes.member(key, value), key in shape.required)
            for key, schemas in shape.members.items()
            if (value := self.value(schemas))
        ]
        return f"{lexemes.opening('{')} {lexemes.orders.any_order(members, lexemes.comma, close)}"

    def _array(self, shape: ArrayShape) -> str:
        comma, close = self.lexemes.comma, self.lexemes.closing("]")
        values = (self.value(schemas) for schemas in (*(shape.first or [shape.rest]), shape.rest))
        slots = [value and self.lexemes.item(value) for value in values]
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
        return f"{self.lexemes.opening('[')} {text}"
