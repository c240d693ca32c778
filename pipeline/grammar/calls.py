"""One tool's call, between the wrapper's markers: as tags around bare values, or as a JSON object."""

import json
import re
from collections.abc import Iterator, Mapping
from string import ascii_letters, digits
from typing import Any

from pipeline._inline import parse
from pipeline.grammar.errors import GrammarError
from pipeline.grammar.markers import Markers, Tags
from pipeline.grammar.notation import Notation, either
from pipeline.grammar.order import Member, any_order
from pipeline.grammar.shapes import Array, Constant, Object, Scalar, Schemas, Shape, Shapes, identity
from pipeline.grammar.text import raw_value
from pipeline.grammar.values import Lexemes, Values
from stages.dialects import Dialect
from stages.options import Limits, Start
from stages.values.alternatives import kind_of
from stages.values.schema import Schema, Types, typed

_ORDINARY = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")  # a name or key that needs no trial
# For each type but the string: a bare value of it, and what any such value can start with, Python's spellings included.
_BARE = {
    "null": ("null", "nN("),
    "boolean": ("true", "tfTF("),
    "integer": ("1", f"{digits}+-.("),
    "number": ("0.5", f"{digits}+-.("),
    "array": ("[]", "[("),
    "object": ("{}", "{("),
}
_WORDS: dict[str, tuple[bool | None, ...]] = {"boolean": (True, False), "null": (None,)}
_DEPTH = Limits().depth


class Calls:
    def __init__(self, rules: Notation, markers: Markers, dialect: Dialect, start: Start) -> None:
        self.rules, self.markers, self.dialect = rules, markers, dialect
        # With an unknown start, a think closer makes reasoning of all that came before it.
        self.reserved = list(markers.think_closers if start == "unknown" else ())
        if tags := markers.tags:
            self.reserved += [tags.head[0], tags.key[0], markers.closer, *([] if tags.padded else [tags.closer])]
        self.lexemes = Lexemes(rules, self.reserved)
        self._raw: dict[str, str] = {}

    def call(self, name: str, parameters: Any) -> str:
        if not (parameters is None or isinstance(parameters, (Mapping, bool))):
            raise GrammarError(f"its parameters must be a JSON Schema, not {type(parameters).__name__}")
        values = Values(self.lexemes, Shapes(parameters))
        objects = [shape for shape in values.shapes.of((parameters,)) if isinstance(shape, Object)]
        if not objects:
            raise GrammarError("no object of arguments satisfies its schema")
        self._try(name, {}, "its name")
        for key in dict.fromkeys(key for shape in objects for key in shape.members):
            self._try("f", {key: "x"}, f"the key {key!r}")
        if tags := self.markers.tags:
            schema = Schema(parameters)
            bodies = [self._tagged(tags, shape, values, schema) for shape in objects]
            head = self.rules.literal("\n" + name.join(tags.head))
            return self.rules.rule("call", f"{head} {either(*bodies)}")
        lexemes = self.lexemes
        free = self.rules.lexeme("name", f'"\\"" {self._free_key()} "\\""') if any(map(_is_open, objects)) else None
        bodies = [values.object(shape, free if _is_open(shape) else None) for shape in objects]
        keys = [lexemes.key(lexemes.constant(key)) for key in ("name", "arguments")]
        head = f'"\\n{{" {keys[0]} {lexemes.constant(name)} {lexemes.comma} {keys[1]}'
        return self.rules.rule("call", f'{head} {either(*bodies)} "}}\\n"')

    def _free_key(self) -> str:
        first, other = self.rules.chars(ascii_letters + "_"), self.rules.chars(ascii_letters + digits + "_.-")
        return f"{first} {other}{{0,63}}"

    def _tagged(self, tags: Tags, shape: Object, values: Values, schema: Schema) -> str:
        rules, padding = self.rules, "\n" * tags.padded
        close = rules.closing(f"\n{tags.end}\n")
        if _is_open(shape) and (value := self._bare(tags, shape.others, values, schema.types(""))):
            before, after = rules.literal("\n" + tags.key[0]), rules.literal(tags.key[1] + padding)
            return f"({rules.key(f'{before} {self._free_key()} {after}')} {value})* {close}"
        members = []
        for key, schemas in shape.members.items():
            if value := self._bare(tags, schemas, values, schema.types(key)):
                marker = rules.key(rules.literal("\n" + key.join(tags.key) + padding))
                members.append(Member(f"{marker} {value}", key in shape.required))
            elif key in shape.required:
                raise GrammarError(f"the parser would give no value of {key!r} the type that its schema has")
        return any_order(rules, members, "", close)

    def _bare(self, tags: Tags, schemas: Schemas, values: Values, types: Types) -> str | None:
        """A value with its closer. A string has no quotes, so it must not be one that the parser types otherwise."""
        shapes, options = values.shapes.of(schemas), []
        if Scalar("string") in shapes:
            whole = {kind for shape in shapes for kind in _whole_kinds(shape)}
            typed_as = (kind for kind, (text, _) in _BARE.items() if _read(text, types) != text)
            not_first = "".join(sorted({char for kind in typed_as if kind not in whole for char in _BARE[kind][1]}))
            if not_first not in self._raw:
                self._raw[not_first] = raw_value(self.rules, tags, self.reserved, not_first)
            options.append(self._raw[not_first])
            # Raw text spells the rest already.
            shapes = [shape for shape in shapes if _first_char(shape) in set(not_first)]
        closer = "\n" * tags.padded + tags.closer
        words = [self.rules.literal(text + closer) for shape in shapes for text in self._spellings(shape, types)]
        options += [self.rules.lexeme("word", *dict.fromkeys(words))] if words else []
        for shape in shapes:
            if isinstance(shape, (Array, Object)) or shape in (Scalar("integer"), Scalar("number")):
                options.append(f"{values.shape(shape)} {self.rules.literal(closer)}")
        return self.rules.rule("value", *dict.fromkeys(options)) if options else None

    def _spellings(self, shape: Shape, types: Types) -> Iterator[str]:
        """The bare texts for a shape that has only a few values."""
        few = _WORDS.get(shape.kind, ()) if isinstance(shape, Scalar) else ()
        for value in (shape.value,) if isinstance(shape, Constant) else few:
            if isinstance(value, str):
                self._try("f", {"k": value}, f"the value {value!r}")
                if _read(value, types) != value:
                    raise GrammarError(f"the parser would not read the value {value!r} as a string")
                yield value
                continue
            for text in dict.fromkeys((self.lexemes.spelling(value), repr(value))):
                if (read := _read(text, types)) == value and kind_of(read) == kind_of(value):
                    yield text

    def _try(self, name: str, arguments: dict[Any, str], what: str) -> None:
        """Have the parser itself say whether an odd name, key or value survives, since tags have no escapes."""
        texts = [name, *arguments, *arguments.values()]
        if not all(isinstance(text, str) for text in texts):
            raise GrammarError(f"{what} is not a string")
        if all(map(_ORDINARY.fullmatch, texts)):
            return
        if tags := self.markers.tags:
            pad = "\n" * tags.padded
            body = "".join(f"{key.join(tags.key)}{pad}{text}{pad}{tags.closer}\n" for key, text in arguments.items())
            body = f"{name.join(tags.head)}\n{body}{tags.end}"
            # One that passes alone could still join with its neighbours.
            is_safe = not any(word in text for word in self.reserved for text in texts)
        else:
            spell = self.lexemes.spelling
            body = ", ".join(f"{spell(key)}: {spell(text)}" for key, text in arguments.items())
            body, is_safe = f'{{"name": {spell(name)}, "arguments": {{{body}}}}}', True
        parameters = {"properties": {key: {"type": "string"} for key in arguments}}
        tools = [{"function": {"name": name, "parameters": parameters}}]
        text = f"{self.markers.opener}\n{body}\n{self.markers.closer}"
        calls = parse(text, tools=tools, dialect=self.dialect, start="content").tool_calls
        if not is_safe or [(call.name, json.loads(call.arguments)) for call in calls] != [(name, arguments)]:
            raise GrammarError(f"{what} cannot be written in this dialect so that the parser reads it back")
        if re.search("[\ud800-\udfff]", text):
            raise GrammarError(f"{what} holds a lone surrogate, which a model cannot write")


def _is_open(shape: Object) -> bool:
    """Whether a tool's arguments are the model's to name. One that declares nothing at all takes none."""
    return not shape.members and bool(shape.others)


def _read(text: str, types: Types) -> Any:
    return json.loads(typed(text, types, _DEPTH)[0])


def _whole_kinds(shape: Shape) -> tuple[str, ...]:
    """The types of which the shape allows every value."""
    if isinstance(shape, Scalar):
        return ("number", "integer") if shape.kind == "number" else (shape.kind,)
    if isinstance(shape, Array):
        return () if shape.first or identity(shape.rest) or shape.least or shape.most is not None else ("array",)
    return ("object",) if isinstance(shape, Object) and not (shape.members or identity(shape.others)) else ()


def _first_char(shape: Shape) -> str:
    if isinstance(shape, Constant):
        return (shape.value if isinstance(shape.value, str) else json.dumps(shape.value))[:1]
    kind = shape.kind if isinstance(shape, Scalar) else "array" if isinstance(shape, Array) else "object"
    return _BARE[kind][0][0] if kind in _BARE else ""
