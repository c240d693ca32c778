"""A plain, strict reader of well-formed calls, to compare the parser with. It shares only the markers' spelling."""

import ast
import html
import json
import re
from string import Formatter

import jsonschema

import pipeline
from pipeline.grammar._layout import Tags, filled, layout_of, spelt
from stages.dialects import BareObject, resolve
from tests.pipeline.grammar.engine import calls_in

_FIELDS = {
    "gap": "\n*",
    "indent": "[ \t\n]*",
    "space": " ?",
    "choice": "\r*",
    "id": "[A-Za-z0-9]+",
    "_": "[0-9]+",
    "arguments": "(?:arguments|parameters)",
    "last_id": r'(?:,\s*"id": ?"\w+")?',
    "type": r"(?P<type>\w+)",
}


def _pattern(marker, **fields):
    items = Formatter().parse(marker)
    return re.compile("".join(re.escape(text) + (_FIELDS | fields).get(field, "") for text, field, _, _ in items))


def _spellings(words):
    """Each word by the ways to escape it."""
    escapes = (str, lambda word: json.dumps(word, ensure_ascii=False)[1:-1], lambda word: html.escape(word))
    return {escape(word): word for escape in escapes for word in words}


def _one_of(field, spellings):
    return f"(?P<{field}>{'|'.join(map(re.escape, sorted(spellings, key=len, reverse=True))) or '(?!)'})"


class _Reader:
    def __init__(self, text, layout, schemas):
        self.text, self.layout, self.schemas = text, layout, schemas

    def take(self, pattern):
        if match := pattern.match(self.text):
            self.text = self.text[match.end() :]
        return match

    def calls(self):
        """Each call's name, and its keys with their values. A value whose type is not stated is its text in a tuple."""
        layout, names = self.layout, _spellings(self.schemas)
        while layout.trigger in self.text:
            self.text = self.text.split(layout.trigger, 1)[1]
            assert self.take(_pattern(layout.opened))
            while True:
                heads = (self.take(_pattern(head, name=_one_of("name", names))) for head in layout.heads)
                name = names[next(filter(None, heads))["name"]]
                yield name, list(self.tagged(name) if isinstance(layout.body, Tags) else self.object())
                assert self.take(_pattern("{choice}" + layout.end))
                if layout.between is None or not _pattern(layout.between + layout.heads[0], name=".+").match(self.text):
                    break
                self.take(_pattern(layout.between))
            assert self.take(_pattern(layout.closed))

    def tagged(self, name):
        tags, keys = self.layout.body, _spellings(self.schemas[name].get("properties", ()))
        value = re.compile(f"(|.*?{tags.padding}){re.escape(filled(tags.closer))}", re.DOTALL)
        while key := self.take(_pattern(tags.key, key=_one_of("key", keys))):
            text = self.take(value)[1].removesuffix(tags.padding)
            if tags.string_type is None:
                yield keys[key["key"]], (text,)
            else:
                yield keys[key["key"]], text if key["type"] == tags.string_type else literal(text)

    def object(self):
        if isinstance(self.layout.body, BareObject):
            return self.bare().items()
        value, size = json.JSONDecoder().raw_decode(self.text)
        self.text = self.text[size:]
        return value.items()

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
    layout = layout_of(resolve(dialect))
    written = list(_Reader(_answer(text, resolve(dialect), start, layout, prose), layout, schemas).calls())
    calls = calls_in(message)
    assert [name for name, _ in calls] == [name for name, _ in written] != []
    assert "".join(message.content.split()) == "".join(prose.split())
    for (name, arguments), (_, pairs) in zip(calls, written, strict=True):
        jsonschema.Draft202012Validator(schemas[name]).validate(arguments)
        assert list(arguments) == [key for key, _ in pairs]
        for key, value in pairs:
            if isinstance(value, tuple):
                value = value[0] if isinstance(arguments[key], str) else literal(value[0])
            assert arguments[key] == value
    return calls


def _answer(text, dialect, start, layout, prose):
    if not dialect.think or prose:
        return text
    leaders = "|".join(re.escape(filled(spelt(marker))) for marker in dialect.discard) or "(?!)"
    if start != "reasoning" and re.match(rf"(?:{leaders})*\s*{re.escape(layout.trigger)}", text):
        return text
    closer = re.escape(filled(spelt(dialect.think[0].closer[0])))
    return re.split(rf"{closer}(?![`'\"])", text, maxsplit=1)[1]
