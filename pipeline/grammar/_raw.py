"""A value between tags. A string there has no quotes and no escapes, so only its tags or its schema tell its type."""

import json
from collections.abc import Iterator
from string import digits
from typing import Any

from pipeline.grammar._errors import GrammarError
from pipeline.grammar._layout import TagLayout
from pipeline.grammar._rules import Loose
from pipeline.grammar._shapes import ArrayShape, Constant, ObjectShape, Scalar, Schemas, ValueShape, identity
from pipeline.grammar._text import BLANKS, FreeText, cdata
from pipeline.grammar._values import Lexemes, Values, raw
from stages.keywords import Limits
from stages.values.alternatives import kind_of
from stages.values.fitting import typed
from stages.values.schema import Types

# For each type but the string: a value of it, and what any such value can start with, Python's spellings included.
_BARE = {
    "null": ("null", "nN("),
    "boolean": ("true", "tfTF("),
    "integer": ("1", f"{digits}+-.("),
    "number": ("0.5", f"{digits}+-.("),
    "array": ("[]", "[("),
    "object": ("{}", "{("),
}
_WORDS: dict[str, tuple[bool | None, ...]] = {"boolean": (True, False), "null": (None,)}
_STRING = Scalar("string")
_DEPTH = Limits().depth


class RawValues:
    def __init__(self, lexemes: Lexemes, tags: TagLayout) -> None:
        self.tags, self._lexemes, self._rules = tags, lexemes, lexemes.rules
        self._closer = lexemes.speller.parts(tags.padding + tags.closer)
        self._strings: dict[str, str] = {}

    def of(self, values: Values, schemas: Schemas, types: Types) -> dict[str, str]:
        """A value with its closer, for each `{type}` that its key may state. `types` are as the parser has them."""
        by_word: dict[str, list[ValueShape]] = {}
        for shape in values.shapes.of(schemas):
            by_word.setdefault(self._type_word(_kind(shape)), []).append(shape)
        options = {word: self.options(values, shapes, types) for word, shapes in by_word.items()}
        return {word: self._rules.rule("value", *each) for word, each in options.items() if each}

    def _type_word(self, kind: str) -> str:
        """A key says whether its value is a string, with "true" or "false", or it names the JSON type."""
        if self.tags.string_type is None or kind == "string":
            return self.tags.string_type or ""
        return "false" if self.tags.string_type == "true" else kind.replace("integer", "number")

    def options(self, values: Values, shapes: list[ValueShape], types: Types) -> list[str]:
        rules, options = self._rules, []
        if _STRING in shapes:  # then it must not start as a value does that the parser would give a wrong type
            whole = {kind for shape in shapes for kind in _whole_kinds(shape)}
            others = (kind for kind, (text, _) in _BARE.items() if self._read(text, "string", types) != text)
            not_first = "".join(sorted({char for kind in others if kind not in whole for char in _BARE[kind][1]}))
            options.append(self._string(not_first))
            shapes = [shape for shape in shapes if _first_char(shape) in set(not_first)]  # a string spells the rest
        if words := dict.fromkeys(text for shape in shapes for text in self._spellings(shape, types)):
            options.append(rules.phrase(Loose(rules.lexeme("word", *map(rules.literal, words))), *self._closer))
        for shape in shapes:
            if isinstance(shape, (ArrayShape, ObjectShape)) or shape in (Scalar("integer"), Scalar("number")):
                options.append(f"{values.shape(shape)} {rules.phrase(*self._closer)}")
        return list(dict.fromkeys(options))

    def _string(self, not_first: str) -> str:
        """Raw text and its closer. The first character that is not blank is none of `not_first`."""
        if not_first not in self._strings:
            rules, tags = self._rules, self.tags
            text = FreeText(rules, self._lexemes.reserved)
            if tags.padding:
                more = text.more_with(tags.mid_line, not_after="\n")
            elif tags.has_cdata:  # outside that, the parser takes a tag or a last `<` for a slip
                more = text.more_without_last("<")
            else:
                more = text.more(*self._pair(text))
            value = f"{text.run} {more}"
            if not_first:
                start = text.start(not_chars=not_first + "<" * tags.has_cdata)
                value = f"{rules.chars(BLANKS)}* ({start} {more})?"
            options = [rules.phrase(Loose(rules.lexeme("raw", value)), *self._closer)]
            if tags.has_cdata:
                options.append(rules.phrase(Loose(cdata(rules)), *self._closer))
            if tags.padding and not not_first:  # an empty value may have only one newline
                options.append(self._lexemes.speller.phrase(tags.closer))
            self._strings[not_first] = rules.rule("string", *options)
        return self._strings[not_first]

    def _pair(self, text: FreeText) -> list[str]:
        """An argument's two tags with text between, as in an XML file. They balance, so the parser takes them for data.

        A padded value has none, because it may hold closers in mid-line, and one of those before a key would end it.
        """
        speller, word = self._lexemes.speller, self._lexemes.word
        key = speller.parts(self.tags.key.removeprefix("{gap}"), key=word, type=word)
        return [self._rules.joined([*key, Loose(text.any()), *self._closer])] if key else []

    def _spellings(self, shape: ValueShape, types: Types) -> Iterator[str]:
        """The texts for a shape that has only a few values."""
        few = _WORDS.get(shape.kind, ()) if isinstance(shape, Scalar) else ()
        for value in (shape.value,) if isinstance(shape, Constant) else few:
            if isinstance(value, str):
                if self._read(raw(value, self._lexemes.reserved), "string", types) != value:
                    raise GrammarError(f"the parser would not read the value {value!r} as a string")
                yield value
                continue
            for text in dict.fromkeys((self._lexemes.spelling(value), repr(value))):
                if (read := self._read(text, kind_of(value), types)) == value and kind_of(read) == kind_of(value):
                    yield text

    def _read(self, text: str, kind: str, types: Types) -> Any:
        """What the parser makes of this text, if it was written as a value of that kind."""
        if self.tags.string_type is not None:
            types = frozenset(["string"]) if kind == "string" else None
        return json.loads(typed(text, types, _DEPTH)[0])


def _kind(shape: ValueShape) -> str:
    if isinstance(shape, (Scalar, Constant)):
        return shape.kind if isinstance(shape, Scalar) else kind_of(shape.value)
    return "array" if isinstance(shape, ArrayShape) else "object"


def _whole_kinds(shape: ValueShape) -> tuple[str, ...]:
    """The types of which the shape allows every value."""
    if isinstance(shape, Scalar):
        return ("number", "integer") if shape.kind == "number" else (shape.kind,)
    if isinstance(shape, ArrayShape):
        return () if shape.first or identity(shape.rest) or shape.least or shape.most is not None else ("array",)
    return ("object",) if isinstance(shape, ObjectShape) and not (shape.members or identity(shape.others)) else ()


def _first_char(shape: ValueShape) -> str:
    if isinstance(shape, Constant):
        return (shape.value if isinstance(shape.value, str) else json.dumps(shape.value))[:1]
    return _BARE[kind][0][0] if (kind := _kind(shape)) in _BARE else ""
