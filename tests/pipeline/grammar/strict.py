"""A plain, strict reader of well-formed calls, to compare the parser with. It shares only the markers' spelling."""

import ast
import html
import json
import re
from string import Formatter

import jsonschema

import pipeline
from pipeline.grammar._layout import TagLayout, layout_of
from pipeline.grammar._speller import spelt
from stages.dialects import BareObject, Elements, resolve
from tests.pipeline.grammar.engine import calls_in

_FIELDS = {
    "gap": "\n*",
    "indent": "[ \t\n]*",
    "space": " ?",
    "choice": "\r*",
    "id": "[A-Za-z0-9]+",
    "_": "[0-9]+",
    "suffix": r"(?::\w+)?",
    "first_id": r'(?:"tool_call_id": ?"\d+",\s*)?',
    "arguments": "(?:arguments|parameters)",
    "last_id": r'(?:,\s*"id": ?"\w+")?',
    "type": r"(?P<type>\w+)",
}


def _pattern(marker, **fields):
    items = Formatter().parse(marker)
    pattern = "".join(re.escape(text) + (_FIELDS | fields).get(field, "") for text, field, _, _ in items)
    return re.compile(pattern.replace("(?P<name>", "(?:", pattern.count("(?P<name>") - 1))  # a head may say it twice


def _spellings(words):
    """Each word by the ways to escape it."""
    escapes = (str, lambda word: json.dumps(word, ensure_ascii=False)[1:-1], lambda word: html.escape(word))
    return {escape(word): word for escape in escapes for word in words}


def _one_of(field, spellings):
    return f"(?P<{field}>{'|'.join(map(re.escape, sorted(spellings, key=len, reverse=True))) or '(?!)'})"


class _Untyped(str):
    """A value whose type is not stated."""


class _Children(list):
    """The elements in an element, each a name and a value."""


def _is_reading(value, written):
    if isinstance(written, _Children):
        pairs = value.items() if isinstance(value, dict) else [("item", item) for item in value]
        return all(a[0] == b[0] and _is_reading(a[1], b[1]) for a, b in zip(pairs, written, strict=True))
    if isinstance(written, _Untyped) and not isinstance(value, str):
        return value == literal(written) if written.strip() else value in ([], {})
    return value == written


class _Reader:
    def __init__(self, text, dialect, schemas):
        self.text, self.layout, self.schemas = text, layout_of(dialect), schemas

    def take(self, pattern):
        if match := pattern.match(self.text):
            self.text = self.text[match.end() :]
        return match

    def calls(self):
        """Each call's name, and its keys with their values."""
        layout, names = self.layout, _spellings(self.schemas)
        heads = [_pattern(head, name=_one_of("name", names)) for head in sorted(layout.heads, key=len, reverse=True)]
        openings = [re.compile(re.escape(layout.trigger))] if layout.trigger else heads
        while found := [match.start() for opening in openings if (match := opening.search(self.text))]:
            self.text = self.text[min(found) + len(layout.trigger) :]
            assert self.take(_pattern(layout.opened))
            while True:
                name = names[next(filter(None, map(self.take, heads)))["name"]]
                yield name, list(self.tagged(name) if isinstance(layout.body, TagLayout) else self.object())
                assert self.take(_pattern("{choice}" + layout.end))
                between = _pattern(layout.between or "").match(self.text)
                if layout.between is None or not (between and any(h.match(self.text, between.end()) for h in heads)):
                    break
                self.take(between.re)
            assert self.take(_pattern(layout.closed))

    def tagged(self, name):
        tags, keys = self.layout.body, _spellings(self.schemas[name].get("properties", ()))
        closer = _pattern(tags.closer).pattern
        inner = _pattern(tags.key.removeprefix("{gap}"), key=r"[\w.-]+", type=r"[\w.-]+").pattern
        pair_or_char = f"(?>{inner}.*?{closer}|.)"
        values = [rf"<!\[CDATA\[(.*?)\]\]>{closer}"] * tags.has_cdata + [f"(|{pair_or_char}*?{tags.padding}){closer}"]
        while key := self.take(_pattern(tags.key, key=_one_of("key", keys))):
            value = next(filter(None, (self.take(re.compile(value, re.DOTALL)) for value in values)))
            text = value[1].removesuffix(tags.padding)
            if tags.string_type is None:
                yield keys[key["key"]], _Untyped(text)
            else:
                yield keys[key["key"]], text if key["type"] == tags.string_type else literal(text)

    def object(self):
        if isinstance(self.layout.body, BareObject):
            return self.bare().items()
        if isinstance(self.layout.body, Elements):
            return children if isinstance(children := self.element(), _Children) else ()
        value, size = json.JSONDecoder().raw_decode(self.text)
        self.text = self.text[size:]
        return value.items()

    def element(self):
        """What an element holds, up to the name in its closing tag."""
        prefix, children = re.escape(self.layout.body.prefix), _Children()
        while child := self.take(re.compile(f"{prefix}<([^/][^>]*)>")):
            children.append((child[1], self.element()))
            assert self.take(re.compile(re.escape(child[1]) + ">"))
        text = self.take(re.compile(f"(.*?){prefix}</", re.DOTALL))[1]
        return children or _Untyped(text)

    def bare(self):
        quote = re.escape(self.layout.body.quote)
        if string := self.take(re.compile(f"{quote}(.*?){quote}", re.DOTALL)):
            return string[1]
        if not (bracket := self.take(re.compile(r"[\[{]"))):
            return json.loads(self.take(re.compile(r"[\w.+-]+"))[0])
        items = []
        while not self.take(re.compile(r"\s*[\]}]")):
            self.take(re.compile(r",?\s*"))
            items.append(self.bare() if bracket[0] == "[" else (self.take(re.compile("(.*?): ?"))[1], self.bare()))
        return items if bracket[0] == "[" else dict(items)


def literal(text):
    try:
        return json.loads(text.strip(), strict=False)
    except ValueError:
        return json.loads(json.dumps(ast.literal_eval(text.strip())))


def check(text, tools, dialect, start, prose=""):
    """The parser returns the calls that were written, they satisfy their schemas, and the answer is only `prose`."""
    message = pipeline.parse(text, tools=tools, dialect=dialect, start=start, finish="stop")
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    dialect = resolve(dialect)
    written = list(_Reader(text if prose else _answer(text, dialect, start), dialect, schemas).calls())
    calls = calls_in(message)
    assert written
    assert [name for name, _ in calls] == [name for name, _ in written]
    # With an unknown start, text before a closer that looks quoted is rightly taken for the answer.
    assert "".join(message.content.split()) == "".join(prose.split()) or (start == "unknown" and not prose)
    for (name, arguments), (_, pairs) in zip(calls, written, strict=True):
        jsonschema.Draft202012Validator(schemas[name]).validate(arguments)
        assert _is_reading(arguments, _Children(pairs)), (arguments, pairs)
    return calls


def _answer(text, dialect, start):
    idle = "|".join(_pattern(spelt(marker)).pattern for marker in dialect.discard) or "(?!)"
    opens_with_call = re.match(rf"(?:{idle})*\s*{re.escape(layout_of(dialect).trigger)}", text)
    if not (dialect.think and dialect.forms) or (opens_with_call and start != "reasoning"):
        return text
    return re.split(_pattern(spelt(dialect.think[0].closer[0])).pattern + "(?![`'\"])", text, maxsplit=1)[1]
