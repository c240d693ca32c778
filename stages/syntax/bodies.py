"""The compiled form of each kind of body: the patterns that its reader looks for."""

import re
from functools import cache
from typing import Final, Literal, TypeAlias

from stages.dialects import BareObject, Call, Elements, Envelope, Form, JsonObject, Keywords, Tagged, Text
from stages.syntax.choice import Choice
from stages.syntax.patterns import (
    BLANKS,
    END,
    HERE,
    Part,
    Pattern,
    anonymous,
    any_template,
    as_is,
    chars,
    join,
    lead_of,
    maybe,
    named,
    one_of,
    template,
    token,
)
from stages.values import strict_json
from stages.values.alternatives import KINDS

NAME_KEYS: Final = ("name", "tool", "tool_name", "tool_call", "function")
ARGUMENT_KEYS: Final = ("arguments", "parameters", "args", "params", "input")
OUTER_KEYS: Final = ("tool_call", "function")  # their value may be the whole envelope
OTHER_KEYS: Final = ("id", "tool_call_id", "type", "index")
KNOWN_KEYS: Final = frozenset(NAME_KEYS + ARGUMENT_KEYS + OTHER_KEYS)
TYPE_WORDS: Final = ("true", "false", *KINDS)

CDATA: Final = "<![CDATA["

_PUNCTUATION: Final = re.compile("[!-~]{1,2}|[-`~'\"=#*]+")
_QUOTE: Final = token("[\"']")
_KEY_TEXT: Final = r'(?:[^"\\]{0,1024}+(?!\\)|(?=[^"\\]{0,1024}+\\)(?:[^"\\]|\\.){0,1024})'  # without escapes, or with
_JSON_KEY: Final = one_of(
    (token(f'"{_KEY_TEXT}"', rf'(?:"{_KEY_TEXT}\\?)?'),),
    ("'", chars("[^'\n]"), "'"),
    ('\\"', chars(r"[^\\\n]"), '\\"'),
)
# A short value or list that is strict JSON on its face. It never waits: half of one is read like any other.
_EVIDENT: Final = rf'"[^"\\\x00-\x1f\ud800-\udfff]{{0,256}}+"|{strict_json.SCALAR}'
_EVIDENT_JSON: Final = as_is(rf"(?:(?P<value>{_EVIDENT}|\[(?:(?:{_EVIDENT})(?:, ?(?!\])|(?=\]))){{0,16}}\])(?=[,}}])|)")


class Literals:
    """One way to write keys and literal values between brackets. A `raw_quote` allows no escapes."""

    def __init__(self, brackets: str, key: Pattern, quotes: tuple[str, ...], raw_quote: str = "") -> None:
        self.brackets, self.quotes, self.raw_quote = brackets, quotes, raw_quote
        self.is_json = brackets == "{}" and not raw_quote
        self.nests = "[]{}" if raw_quote else "[]{}()"
        any_quote = one_of(*[(each,) for each in quotes])
        # The match takes in a quote, so that a long one such as ''' is never seen in part.
        member = (*key, BLANKS, HERE, _EVIDENT_JSON if self.is_json else "", maybe(any_quote))
        # Python's positional arguments fail the call, but are read so that its end is found.
        keyless = [(HERE, token(r"\S"))] if brackets == "()" and not raw_quote else []
        closer = (maybe(named("comma", ","), BLANKS), brackets[1])
        # In both, True is for a member and False for the closing bracket. `first` starts with the opening bracket.
        self.first = Choice(
            [(True, member), (False, (brackets[1],)), *[(True, each) for each in keyless]],
            (BLANKS, brackets[0], BLANKS),
        )
        self.next = Choice(
            [(True, (",", BLANKS, *member)), (False, closer), *[(True, (",", BLANKS, *each)) for each in keyless]],
            (BLANKS,),
        )
        # What matters outside strings: quotes, brackets, commas, and what no literal holds.
        marks = [*quotes, *dict.fromkeys(self.nests + brackets + ",<`")]
        self.structure = re.compile("|".join([re.escape(each[0]) + join(each[1:]).loose for each in marks]), re.DOTALL)


JSON: Final = Literals("{}", (named("key", _JSON_KEY), BLANKS, ":"), ('"', "'", '\\"'))
_PYTHON_KEY: Final = (named("key", token(r"[^\W\d]"), maybe(chars(r"[\w.-]"))), BLANKS, "=")
PYTHON: Final = Literals("()", _PYTHON_KEY, ('"""', "'''", '"', "'"))


@cache
def bare_literals(quote: str, brackets: str) -> Literals:
    quoted: list[Pattern] = [(mark, chars(f"[^{re.escape(mark[0])}]"), mark) for mark in (quote, '"')]
    key = (named("key", one_of(*quoted, (chars(r"[^:={}\[\],<\n]"),))), BLANKS, token("[:=]"))
    return Literals(brackets, key, (quote, '"', "'"), quote)


# What a tag inside a tagged value may be.
TagKind: TypeAlias = Literal[
    "split",  # a closer and the next key
    "ending",  # a closer and the end of the call
    "unended",  # a closer and the start of another call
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
    """The patterns of a `Tagged` body. A key in a damaged spelling has the group "damaged"."""

    def __init__(self, call: Call, form: Form, think_closers: tuple[str, ...]) -> None:
        body = call.body
        assert isinstance(body, Tagged)
        padding = maybe(named("newline", maybe(chars("[ \t]", 16)), one_of(("\n",), ("\r\n",)))) if body.padded else ""
        keys: list[Pattern] = [(*template(key), padding) for key in (body.key, *body.other_keys)]
        spellings = keys + [(*template(key), padding, named("damaged")) for key in body.damaged]
        end = any_template(call.end + form.closer)
        # True for the first key, or False for the end of a call with no arguments.
        self.first = Choice([*[(True, key) for key in spellings], (False, (end,)), (False, (END,))], (BLANKS,))
        self.key_of = None if body.key_of is str else body.key_of
        self.is_padded: bool = body.padded
        self.has_cdata: bool = body.cdata
        self.has_suffix = "{suffix}" in body.key
        tags = _tags(call, form, body, keys, spellings)
        self.in_value = Choice(tags)
        alone = (maybe("\r"), one_of(("\n",), (END,)))
        self.in_reasoning = Choice([*tags, *[("think closer", (*template(each), *alone)) for each in think_closers]])
        self.in_cdata = Choice([("cdata end", ("]]>", HERE, BLANKS, one_of(template(body.closer), (CDATA,))))])
        # A regular expression for the character that each of the tags starts with.
        self.first_characters = "|".join({re.escape(lead_of(pattern)[0]): None for _, pattern in tags})


def _tags(
    call: Call, form: Form, body: Tagged, keys: list[Pattern], spellings: list[Pattern]
) -> list[tuple[TagKind, Pattern]]:
    own = [template(each.head) for each in form.calls if each.body == body]
    heads = [(*template(opener), BLANKS, *head) for opener in form.opener if not form.section for head in own]
    heads += [head for head in own if lead_of(head)]
    closer, end, any_key = template(body.closer), any_template(call.end + form.closer), anonymous(one_of(*keys))
    tags: list[tuple[TagKind, Pattern]] = [("split", (*closer, BLANKS, *key)) for key in spellings]
    tags.append(("ending", (*closer, HERE, BLANKS, end)))
    tags.append(("unended", (*closer, HERE, BLANKS, anonymous(one_of(*heads)), BLANKS, any_key)))
    if not _PUNCTUATION.fullmatch(body.closer.strip()):  # alone, a closer such as `;` or a fence is only data
        tags.append(("closer", closer))
    tags += [("key", key) for key in keys]
    if element := re.fullmatch(r"</([\w:]+)>", body.closer):
        tags.append(("opener", (f"<{element[1]}", maybe(token("[ =]"), chars("[^<>\n]"), as_is("(?<!/)")), ">")))
    tags += [("end", template(each)) for each in call.end or form.closer]
    for lead, *rest in heads:
        tags.append(("empty call", (lead, anonymous(*rest), BLANKS, end)))
        tags.append(("head", (lead, anonymous(*rest), HERE, BLANKS, any_key)))
    return [*tags, ("cdata", (CDATA,))] if body.cdata else tags


def out_of_cdata(text: str) -> str:
    """A value that stands in CDATA, without that markup. Any other stays as it is."""
    section = text.strip()
    is_cdata = section.startswith(CDATA) and section.endswith("]]>")
    return section[len(CDATA) : -len("]]>")].replace("]]>" + CDATA, "") if is_cdata else text


@cache
def element_tags(prefix: str) -> Choice:
    """True for a tag that opens an element, and False for one that closes it."""
    name = named("key", chars(r"[^<>\n]" if prefix else r"[\w.:-]"))
    return Choice([(False, (prefix + "</", name, ">")), (True, (prefix + "<", name, ">"))])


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
        starts = [("{",), ("(", BLANKS, chars(r"\w"), BLANKS, one_of((":",), ("=", BLANKS, body.quote)))]
    elif isinstance(body, Tagged):
        starts = [(one_of(template(body.key)[:1], (any_template(call.end + form.closer),)),)]
    elif isinstance(body, Elements):
        starts = [(body.prefix,)] if body.prefix else [("<", chars(r"[\w/.:-]"), ">")]
    elif isinstance(body, Text):
        starts = [(token(r"\S"),)]
    return [(HERE, BLANKS, *start) for start in starts]


def _quoted(*words: str) -> Part:
    return one_of((_QUOTE, one_of(*((word,) for word in words)), _QUOTE))


def _envelope_starts(plain: bool) -> list[Pattern]:
    """Where the name comes first, the opening takes it, and the reader starts after it."""
    if not plain:
        return [(*template('{{ "name" : "'), named("name", chars(r'[^"\\\n]')), '"', HERE), ("{", BLANKS, _QUOTE)]
    colon, comma = (BLANKS, ":", BLANKS), (BLANKS, ",", BLANKS)
    typed = maybe(_quoted("type"), *colon, _quoted("function", "tool_use"), *comma)
    ids = one_of(template('"id" : "'), template('"tool_call_id" : "'))
    identified = maybe(ids, chars('[^"\n]', 64), '"', *comma)
    name = (_QUOTE, named("offered", chars("[^\"'\n]")), _QUOTE)
    key = (_QUOTE, named("key", chars("[^\"'\n]")), _QUOTE)
    return [
        ("{", BLANKS, identified, typed, _quoted(*NAME_KEYS), *colon, *name, *comma, *key),
        ("{", BLANKS, identified, typed, _quoted(*ARGUMENT_KEYS[:4], *OUTER_KEYS), *colon, "{"),
    ]
