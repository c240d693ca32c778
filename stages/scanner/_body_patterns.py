"""The compiled form of each kind of body: the patterns that its reader looks for."""

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Literal, TypeAlias

from stages.dialects import BareObject, Call, Elements, Envelope, Form, JsonObject, Keywords, Tagged
from stages.scanner._patterns import (
    BLANKS,
    END,
    HERE,
    Choice,
    Part,
    Pattern,
    anonymous,
    any_template,
    as_is,
    lead_of,
    maybe,
    named,
    one_of,
    run,
    template,
    token,
)
from stages.values import literals, strict_json

NAME_KEYS = ("name", "tool", "tool_name", "tool_call", "function")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input")
OUTER_KEYS = ("tool_call", "function")  # their value may be the whole envelope
OTHER_KEYS = ("id", "tool_call_id", "type", "index")

CDATA = "<![CDATA["

_QUOTE = token("[\"']")
_KEY_TEXT = r'(?:[^"\\]{0,1024}+(?!\\)|(?=[^"\\]{0,1024}+\\)(?:[^"\\]|\\.){0,1024})'  # without escapes, or with
_JSON_KEY = one_of(
    (token(f'"{_KEY_TEXT}"', rf'(?:"{_KEY_TEXT}\\?)?'),),
    ("'", run("[^'\n]"), "'"),
    ('\\"', run(r"[^\\\n]"), '\\"'),
)
# A short value that is strict JSON on its face. It never waits: one that is not all there is read like any other.
_EVIDENT_JSON = as_is(rf'(?:(?P<value>"[^"\\\x00-\x1f\ud800-\udfff]{{0,256}}+"|{strict_json.SCALAR})(?=[,}}])|)')


class Literals:
    """One way to write keys and literal values between brackets."""

    def __init__(
        self,
        brackets: str,
        key: Pattern,
        quotes: tuple[str, ...],
        decode: Callable[[str, int], tuple[str, bool]],  # to strict JSON, and whether that took a repair
        raw_quote: str = "",  # a quote that allows no escapes
    ) -> None:
        self.brackets, self.key, self.quotes, self.decode, self.raw_quote = brackets, key, quotes, decode, raw_quote
        self.is_json = decode is literals.from_json
        self.nests = "[]{}" if raw_quote else "[]{}()"
        # The match takes in a quote, so that a long one such as ''' is never seen in part.
        quote = maybe(one_of(*((each,) for each in quotes)))
        self._member = (*key, BLANKS, HERE, _EVIDENT_JSON if self.is_json else "", quote)

    @cached_property
    def first(self) -> Choice[bool]:
        """The opening bracket, and then True for a member or False for the closing bracket."""
        options = [(True, self._member), (False, (self.brackets[1],)), *self._keyless()]
        return Choice(options, (BLANKS, self.brackets[0], BLANKS))

    @cached_property
    def next(self) -> Choice[bool]:
        closer = (maybe(named("comma", ","), BLANKS), self.brackets[1])
        return Choice([(True, (",", BLANKS, *self._member)), (False, closer), *self._keyless(",", BLANKS)], (BLANKS,))

    def _keyless(self, *before: str | Part) -> list[tuple[bool, Pattern]]:
        """Python's positional arguments. They fail the call, but are read so that its end is found."""
        return [(True, (*before, HERE, token(r"\S")))] if self is PYTHON else []

    @cached_property
    def structure(self) -> re.Pattern[str]:
        """What matters outside strings: quotes, brackets, commas, and what no literal holds."""
        quotes = one_of(*((quote,) for quote in self.quotes))
        marks = re.escape(self.nests + self.brackets + ",<`")
        return re.compile(rf"(?!\Z){quotes.loose}|[{marks}]", re.DOTALL)


JSON = Literals("{}", (named("key", _JSON_KEY), BLANKS, ":"), ('"', "'", '\\"'), literals.from_json)
_PYTHON_KEY = (named("key", token(r"[^\W\d]"), maybe(run(r"[\w.-]"))), BLANKS, "=")
PYTHON = Literals("()", _PYTHON_KEY, ('"""', "'''", '"', "'"), literals.from_python)


@cache
def bare_literals(quote: str, brackets: str) -> Literals:
    quoted: list[Pattern] = [(mark, run(f"[^{re.escape(mark[0])}]"), mark) for mark in (quote, '"')]
    key = (named("key", one_of(*quoted, (run(r"[^:={}\[\],<\n]"),))), BLANKS, token("[:=]"))
    return Literals(brackets, key, (quote, '"', "'"), partial(literals.from_python, raw_quote=quote), quote)


# What a tag inside a tagged value may be.
TagKind: TypeAlias = Literal[
    "split",  # a closer and the next key
    "tail",  # a closer and the end of the call
    "misspelt split",
    "misspelt tail",
    "unended tail",  # a closer and the start of another call
    "damaged split",  # a closer and something like a key
    "closer",
    "key",
    "opener",  # no key, but an element that a closer would close
    "end",  # the end of the call, with no closer before it
    "head",  # the start of another call, with its first key next
    "empty call",
    "cdata",
    "cdata end",
    "think closer",  # alone on its line
]


class Tags:
    """The patterns of a `Tagged` body. With `open_ended`, the end of the output ends a call too."""

    def __init__(self, body: Tagged, call: Call, form: Form, think_closers: tuple[str, ...], open_ended: bool) -> None:
        self.body, self._call, self._form, self._think_closers = body, call, form, think_closers
        keys = [template(key) for key in (body.key, *body.other_keys)]
        padding = maybe(named("newline", maybe(run("[ \t]", 16)), one_of(("\n",), ("\r\n",)))) if body.padded else ""
        self._keys: list[Pattern] = [(*key, padding) for key in keys]
        self._any_key = anonymous(one_of(*keys))
        self._end = one_of(*map(template, call.end + form.closer), *([(END,)] if open_ended else []))

    @cached_property
    def first(self) -> Choice[bool]:
        """True for the first key, or False for the end of a call with no arguments."""
        return Choice([*((True, key) for key in self._keys), (False, (self._end,))], (BLANKS,))

    @cached_property
    def in_cdata(self) -> Choice[TagKind]:
        return Choice([("cdata end", ("]]>", HERE, BLANKS, one_of(template(self.body.closer), (CDATA,))))])

    @cached_property
    def in_value(self) -> Choice[TagKind]:
        return Choice(self._tags())

    @cached_property
    def in_value_or_think_closer(self) -> Choice[TagKind]:
        alone = (maybe("\r"), one_of(("\n",), (END,)))
        closers: list[tuple[TagKind, Pattern]] = [
            ("think closer", (*template(closer), *alone)) for closer in self._think_closers
        ]
        return Choice([*self._tags(), *closers])

    @cached_property
    def first_characters(self) -> str:
        """A regular expression for the character that each of the tags starts with."""
        return "|".join({re.escape(lead_of(pattern)[0]): None for pattern in self.in_value.patterns})

    def _tags(self) -> Iterator[tuple[TagKind, Pattern]]:
        body, call, form = self.body, self._call, self._form
        own = [template(each.head) for each in form.calls if each.body == body]
        heads = [(*template(opener), BLANKS, *head) for opener in form.opener if not form.section for head in own]
        heads += filter(lead_of, own)
        another = (anonymous(one_of(*heads)), BLANKS, self._any_key)
        closer, before_key = template(body.closer), template(body.key.partition("{key}")[0])
        for key in self._keys:
            yield "split", (*closer, BLANKS, *key)
        yield "tail", (*closer, HERE, BLANKS, self._end)
        yield "unended tail", (*closer, HERE, BLANKS, *another)
        yield (
            "damaged split",
            (*closer, HERE, BLANKS, *before_key, maybe('"'), named("key", run(r"\w")), token(r"\W")),
        )
        yield "closer", closer
        if body.repairs:
            misspelt = (*template(body.closer[:-1]), run(r"[^<>\s]", 8, yields=True), body.closer[-1])
            yield "misspelt split", (*misspelt, BLANKS, *self._keys[0])
            yield "misspelt tail", (*misspelt, HERE, BLANKS, self._end)
        for key in self._keys:
            yield "key", key
        if element := re.fullmatch(r"</([\w:]+)>", body.closer):
            yield "opener", (f"<{element[1]}", maybe(token("[ =]"), run("[^<>\n]"), as_is("(?<!/)")), ">")
        for end in call.end or form.closer:
            yield "end", template(end)
        for lead, *rest in heads:
            yield "empty call", (lead, anonymous(*rest), BLANKS, any_template(call.end + form.closer))
            yield "head", (lead, anonymous(*rest), HERE, BLANKS, self._any_key)
        if body.cdata:
            yield "cdata", (CDATA,)


@cache
def element_tags(body: Elements, ends: tuple[str, ...]) -> Choice[Literal["end", "open", "close"]]:
    name = named("key", run(r"[^<>\n]"))
    options: list[tuple[Literal["end", "open", "close"], Pattern]] = [("end", template(end)) for end in ends]
    return Choice([*options, ("close", (body.prefix + "</", name, ">")), ("open", (body.prefix + "<", name, ">"))])


def body_starts(call: Call, form: Form) -> list[Pattern]:
    """The beginnings that show a body, and not prose, to follow a head. `HERE` is where its reader starts."""
    body = call.body
    starts: list[Pattern] = [()]
    if isinstance(body, Envelope):
        return _envelope_starts(form.plain)
    if isinstance(body, JsonObject):
        starts = [("{",)]
    elif isinstance(body, Keywords):
        starts = [("(", BLANKS, one_of((")",), (anonymous(*_PYTHON_KEY),), (_QUOTE,)))]
    elif isinstance(body, BareObject):
        starts = [("{",), ("(", BLANKS, run(r"\w"), BLANKS, one_of((":",), ("=", BLANKS, body.quote)))]
    elif isinstance(body, Tagged):
        starts = [(one_of(template(body.key)[:1], (any_template(call.end + form.closer),)),)]
    elif isinstance(body, Elements):
        starts = [(body.prefix,)]
    return [(HERE, BLANKS, *start) for start in starts]


def _quoted(*words: str) -> Part:
    return one_of((_QUOTE, one_of(*((word,) for word in words)), _QUOTE))


def _envelope_starts(plain: bool) -> list[Pattern]:
    """Where the name comes first, the opening takes it, and the reader starts after it."""
    if not plain:
        return [(*template('{{ "name" : "'), named("name", run(r'[^"\\\n]')), '"', HERE), ("{", BLANKS, _QUOTE)]
    colon, comma = (BLANKS, ":", BLANKS), (BLANKS, ",", BLANKS)
    typed = maybe(_quoted("type"), *colon, _quoted("function", "tool_use"), *comma)
    ids = one_of(template('"id" : "'), template('"tool_call_id" : "'))
    identified = maybe(ids, run('[^"\n]', 64), '"', *comma)
    name = (_QUOTE, named("offered", run("[^\"'\n]")), _QUOTE)
    key = (_QUOTE, named("key", run("[^\"'\n]")), _QUOTE)
    return [
        ("{", BLANKS, identified, typed, _quoted(*NAME_KEYS), *colon, *name, *comma, *key),
        ("{", BLANKS, identified, typed, _quoted(*ARGUMENT_KEYS[:4], *OUTER_KEYS), *colon, "{"),
    ]
