"""A run of calls: for each tool its head, its arguments and its end."""

import json
import re
from collections.abc import Iterable, Sequence
from string import ascii_letters, digits
from typing import Any

from pipeline._inline import parse
from pipeline.grammar._errors import GrammarError
from pipeline.grammar._layout import Layout, Tags, leads
from pipeline.grammar._notation import Loose, Notation, either, parts_of
from pipeline.grammar._order import Member, Orders
from pipeline.grammar._raw import RawValues
from pipeline.grammar._shapes import Object, Schemas, Shapes
from pipeline.grammar._values import BareLexemes, Lexemes, Values
from stages.dialects import BareObject, Dialect
from stages.options import Start
from stages.values.schema import Schema, Types

_ORDINARY = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # a name or key that needs no trial


class Calls:
    def __init__(self, rules: Notation, layout: Layout, dialect: Dialect, start: Start, must_call: bool) -> None:
        self._rules, self._layout, self._dialect = rules, layout, dialect
        if not self._is_read_back(layout.sample("f", "k"), "f", "k"):
            raise GrammarError("the parser does not read a call that is written with the first of each of its markers")
        # With an unknown start, a think closer makes reasoning of all that came before it.
        reserved = [*leads(closer for think in dialect.think for closer in think.closer)] * (start == "unknown")
        body = layout.body
        if isinstance(body, Tags):
            reserved += body.reserved
        quote = body.quote if isinstance(body, BareObject) else None
        # A forced call must come out valid from any model. Any other must come out no worse than with no grammar.
        orders = Orders(rules, may_repeat=not must_call)
        self._lexemes = BareLexemes(rules, orders, reserved, quote) if quote else Lexemes(rules, orders, reserved)
        self._raw = RawValues(self._lexemes, body) if isinstance(body, Tags) else None

        length = f"{{{layout.id_length}}}" if layout.id_length else "{1,32}"
        self._fields: dict[str, str | Loose] = {
            "gap": Loose('"\\n"{0,2}'),
            "indent": self._lexemes.indent,
            "space": Loose('" "?'),
            "choice": rules.choice,
            "id": Loose(rules.chars(digits + ascii_letters) + length),
            "_": Loose(rules.chars(digits) + "{1,6}"),
        }
        last_id = rules.joined(parts_of(',{indent}"id":{space}"{id}"', self._fields))
        self._fields |= {"last_id": Loose(f"({last_id})?"), "arguments": Loose('("arguments" | "parameters")')}

    def run(self, tools: Iterable[Sequence[Any]], parallel: bool) -> str:
        """All that follows the trigger. Each tool is its name and its schema."""
        calls = []
        for name, parameters in tools:
            try:
                calls.append(self._call(name, parameters))
            except GrammarError as error:
                raise GrammarError(f"tool {name!r}: {error}") from None
            except RecursionError:
                raise GrammarError(f"tool {name!r}: its schema is nested too deeply") from None
        self._lexemes.orders.write()
        layout, call = self._layout, self._rules.rule("call", *calls)
        more = f"({self._marker(layout.between)} {call})*" if parallel and layout.between is not None else ""
        return " ".join(filter(None, (self._marker(layout.opened), call, more, self._marker(layout.closed))))

    def _marker(self, marker: str, **fields: str | Loose) -> str:
        return self._rules.phrase(*parts_of(marker, self._fields | fields)) if marker else ""

    def _call(self, name: str, parameters: Any) -> str:
        values = Values(self._lexemes, Shapes(parameters))
        objects = [shape for shape in values.shapes.of((parameters,)) if isinstance(shape, Object)]
        if not objects:
            raise GrammarError("no object of arguments satisfies its schema")
        name, end = self._spelling(name), self._marker(self._layout.end)
        head = either(*(self._marker(head, name=name) for head in self._layout.heads))
        if self._raw is None:
            free_key = self._lexemes.free_key(is_argument=True) if any(map(_is_open, objects)) else None
            bodies = [values.object(shape, free_key if _is_open(shape) else None) for shape in objects]
            return f"{head} {either(*bodies)} {end}".rstrip()
        schema, close = Schema(parameters), self._rules.closing(end)
        return f"{head} {either(*(self._tagged(self._raw, shape, values, schema, close) for shape in objects))}"

    def _tagged(self, raw: RawValues, shape: Object, values: Values, schema: Schema, close: str) -> str:
        def argument(key: str | Loose, schemas: Schemas, types: Types) -> str:
            options = [
                f"{self._rules.key(*parts_of(raw.tags.key, self._fields | {'key': key, 'type': kind}))} {value}"
                for kind, value in raw.of(values, schemas, types).items()
            ]
            return either(*options) if options else ""

        if _is_open(shape) and (text := argument(self._lexemes.word, shape.others, schema.types(""))):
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
            sample = self._layout.sample(name, text) if is_key else self._layout.sample(text, key)
            # One that passes alone could still join with its neighbours.
            if not any(each in text for each in self._lexemes.reserved) and self._is_read_back(sample, name, key):
                return text
        raise GrammarError(f"{what} cannot be written in this dialect so that the parser reads it back")

    def _is_read_back(self, text: str, name: str, key: str) -> bool:
        parameters = {"properties": {key: {"type": "string"}}}
        tools = [{"function": {"name": name, "parameters": parameters}}]
        calls = parse(text, tools=tools, dialect=self._dialect, start="content", finish="stop").tool_calls
        return [(call.name, json.loads(call.arguments)) for call in calls] == [(name, {key: "v"})]


def _is_open(shape: Object) -> bool:
    """Whether a tool's arguments are the model's to name. One that declares nothing at all takes none."""
    return not shape.members and bool(shape.others)
