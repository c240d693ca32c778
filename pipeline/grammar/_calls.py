"""A run of calls: for each tool its head, its arguments and its end."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from pipeline._inline import parse
from pipeline.grammar._elements import ElementLexemes, ElementValues
from pipeline.grammar._errors import GrammarError
from pipeline.grammar._layout import Layout, TagLayout
from pipeline.grammar._order import Member, Orders
from pipeline.grammar._raw import RawValues
from pipeline.grammar._rules import Segment, either
from pipeline.grammar._shapes import ObjectShape, Schemas, Shapes
from pipeline.grammar._speller import Speller
from pipeline.grammar._values import BareLexemes, Lexemes, Values
from stages.dialects import BareObject, Dialect, Elements
from stages.values.schema import Schema, Types

_ORDINARY = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # a name or key that needs no trial


class Calls:
    def __init__(self, speller: Speller, layout: Layout, dialect: Dialect, must_call: bool) -> None:
        self._speller, self._rules, self._layout, self._dialect = speller, speller.rules, layout, dialect
        if not self._is_read_back(layout.samples("f", "k"), "f", "k"):
            raise GrammarError("the parser does not read a call that is written with the first of each of its markers")
        # A forced call must come out valid from any model. Any other must come out no worse than with no grammar.
        orders, body = Orders(self._rules, may_repeat=not must_call), layout.body
        self._lexemes: Lexemes
        if isinstance(body, BareObject):
            self._lexemes = BareLexemes(speller, orders, body.quote)
        elif isinstance(body, Elements):
            self._lexemes = ElementLexemes(speller, orders, body)
        else:
            self._lexemes = Lexemes(speller, orders, body.reserved if isinstance(body, TagLayout) else ())
        self._raw = RawValues(self._lexemes, body) if isinstance(body, TagLayout) else None

    def run(self, tools: Iterable[Sequence[Any]], parallel: bool) -> str:
        """All that follows the trigger. Each tool is its name and its schema."""
        calls = []
        for name, parameters in tools:
            try:
                calls.append(f"{self._head(self._spelling(name))} {self._arguments(parameters)}")
            except GrammarError as error:
                raise GrammarError(f"tool {name!r}: {error}") from None
            except RecursionError:
                raise GrammarError(f"tool {name!r}: its schema is nested too deeply") from None
        self._lexemes.orders.write()
        layout, call, phrase = self._layout, self._rules.rule("call", *calls), self._speller.phrase
        more = f"({phrase(layout.between)} {call})*" if parallel and layout.between is not None else ""
        return " ".join(filter(None, (phrase(layout.opened), call, more, phrase(layout.closed))))

    def _head(self, name: str) -> str:
        heads = self._layout.heads
        shortest, *others = sorted(heads, key=len)
        if others and all(head.startswith(shortest) for head in others):  # llguidance could not back up to it
            rest = either(*(self._speller.phrase(head.removeprefix(shortest)) for head in others))
            return f"{self._speller.phrase(shortest, name=name)} {rest}?"
        return either(*(self._speller.phrase(head, name=name) for head in heads))

    def _arguments(self, parameters: Any) -> str:
        """The body, and the end of the call."""
        shapes, schema, end = Shapes(parameters), Schema(parameters), self._speller.phrase(self._layout.end)
        objects = [shape for shape in shapes.of((parameters,)) if isinstance(shape, ObjectShape)]
        if not objects:
            raise GrammarError("no object of arguments satisfies its schema")
        lexemes = self._lexemes
        values = (
            ElementValues(lexemes, shapes, schema) if isinstance(lexemes, ElementLexemes) else Values(lexemes, shapes)
        )
        if self._raw is None:
            return f"{either(*(values.object(shape, is_arguments=True) for shape in objects))} {end}".rstrip()
        return either(*(self._tagged(self._raw, shape, values, schema, self._rules.closing(end)) for shape in objects))

    def _tagged(self, raw: RawValues, shape: ObjectShape, values: Values, schema: Schema, close: str) -> str:
        def argument(key: Segment, schemas: Schemas, types: Types) -> str:
            typed = raw.of(values, schemas, types).items()
            options = [f"{self._speller.key(raw.tags.key, key=key, type=word)} {value}" for word, value in typed]
            return either(*options) if options else ""

        if shape.takes_any_argument and (text := argument(self._lexemes.word, shape.others, schema.types(""))):
            return f"({text})* {close}"
        members = []
        for key, schemas in shape.members.items():
            if text := argument(self._spelling(key, is_key=True), schemas, schema.types(key)):
                members.append(Member(text, key in shape.required))
            elif key in shape.required:
                raise GrammarError(f"the parser would give no value of {key!r} the type that its schema has")
        return self._lexemes.orders.any_order(members, "", close)

    def _spelling(self, word: str, is_key: bool = False) -> str:
        """How a name or a key is written inside a marker. The parser itself says which escapes an odd one needs."""
        if _ORDINARY.fullmatch(word):
            return word
        what = f"the key {word!r}" if is_key else "its name"
        if re.search("[\ud800-\udfff]", word):
            raise GrammarError(f"{what} holds a lone surrogate, which a model cannot write")
        name, key = ("f", word) if is_key else (word, "k")
        in_attribute = word.replace("&", "&amp;").replace('"', "&quot;")
        for text in dict.fromkeys((self._lexemes.spelling(word)[1:-1], word, in_attribute)):
            samples = self._layout.samples(name, text) if is_key else self._layout.samples(text, key)
            # One that passes alone could still join with its neighbours.
            if not any(each in text for each in self._lexemes.reserved) and self._is_read_back(samples, name, key):
                return text
        raise GrammarError(f"{what} cannot be written in this dialect so that the parser reads it back")

    def _is_read_back(self, samples: list[str], name: str, key: str) -> bool:
        parameters = {"properties": {key: {"type": "string"}}}
        tools = [{"function": {"name": name, "parameters": parameters}}]
        messages = (parse(text, tools=tools, dialect=self._dialect, start="content", finish="stop") for text in samples)
        read = ([(call.name, json.loads(call.arguments)) for call in message.tool_calls] for message in messages)
        return all(calls == [(name, {key: "v"})] for calls in read)
