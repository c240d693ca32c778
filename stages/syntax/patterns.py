"""Regular expressions that also know when the text so far is too short to tell.

`re` cannot say "this might still match". So each piece of a pattern has a second, *loose* form, which also matches any
start of the piece that the text ends in. A loose match that stops short of the text's end is final: no later text could
change it. One that touches the end means "wait".

This module only writes the expressions. A `Choice` compiles and runs them.
"""

import re
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple, TypeAlias

from stages.dialects.templates import pieces

# These bound how far a pattern looks ahead, so that waiting for one costs a bounded time.
LONGEST_FIELD = 256  # a name, key or id in a marker
MOST_BLANKS = 8192  # between two parts of a marker


class Part(NamedTuple):
    whole: str
    loose: str


Pattern: TypeAlias = tuple[str | Part, ...]  # a str is literal text

GROUP = re.compile(r"\(\?P<(\w+)>")


@cache
def _literal(text: str) -> Part:
    # `re` runs "(?:a|)" faster than "(?:a)?", and the look ahead spares it trying each length when the text goes on.
    # It passes over an alternative at once if that starts with a wrong character.
    inner = "".join(f"(?:{re.escape(char)}" for char in text[1:-1]) + "|)" * len(text[1:-1])
    return token(re.escape(text), rf"{re.escape(text[0])}(?!.{{{len(text) - 1}}}){inner}\Z|" if text[1:] else "")


def token(whole: str, start: str = "") -> Part:
    """A part from two regular expressions: for all of it, and for any unfinished start of it."""
    return Part(whole, rf"(?:{whole}|{start}\Z)")


def as_is(regex: str) -> Part:
    """A part that never waits for more text: it takes none, or all that there is, or looks back."""
    return Part(regex, regex)


def join(*parts: str | Part) -> Part:
    each = [_literal(part) if isinstance(part, str) else part for part in parts if part]
    return Part("".join([part.whole for part in each]), "".join([part.loose for part in each]))


def one_of(*patterns: Pattern) -> Part:
    """The first of these that fits. With none, nothing matches."""
    forms = zip(*(join(*pattern) for pattern in patterns), strict=True)
    return Part(*(f"(?:{'|'.join(form)})" for form in forms)) if patterns else as_is("(?!)")


def tree(patterns: list[Pattern]) -> Part:
    """The same as `one_of`, but neighbours that start alike match that start only once."""
    branches: list[Pattern] = []
    for first, group in groupby(patterns, _certain_start):
        alike = list(group)
        is_shared = first and len(alike) > 1
        branches += [(first, tree([pattern[1:] for pattern in alike]))] if is_shared else alike
    return one_of(*branches)


def _certain_start(pattern: Pattern) -> str | Part:
    """The first part, if it has no group and can match in only one way."""
    first = next(iter(pattern), "")
    return first if isinstance(first, str) or first == BLANKS or re.fullmatch(r"\\?.", first.loose) else ""


def maybe(*parts: str | Part) -> Part:
    return one_of(parts, ())


def repeated(count: str, *parts: str | Part) -> Part:
    """`count` is a quantifier, such as "{0,3}"."""
    return Part(*(f"(?:{form}){count}" for form in join(*parts)))


def chars(kind: str, most: int = LONGEST_FIELD, yields: bool = False) -> Part:
    """One or more characters of a class: all that there are, unless it `yields` some to what follows."""
    return token(f"{kind}{{1,{most}}}{'' if yields else '+'}")


def named(name: str, *parts: str | Part) -> Part:
    return Part(*(f"(?P<{name}>{form})" for form in join(*parts)))


def anonymous(*parts: str | Part) -> Part:
    """The same, without its named groups."""
    return Part(*(GROUP.sub("(?:", form) for form in join(*parts)))


BLANKS = as_is(rf"\s{{0,{MOST_BLANKS}}}+")
END = as_is(r"\Z")
HERE = as_is("(?P<here>)")  # where to go on reading; the rest of the pattern only looks ahead
NAME_CHARACTER = r"[\w.:/@$+-]"
_SUFFIX = maybe(":", chars("[0-9A-Za-z_]", 32))


@cache
def template(text: str) -> Pattern:
    """A marker as a dialect declares it.

    A field is text on one line. It runs to the character that follows it in the template. Unless that is `"`, `<` or
    `>`, it is made of the characters of a name.
    """
    found = pieces(text)
    parts: list[str | Part] = []
    for (kind, word), following in zip(found, (*found[1:], None), strict=False):
        if kind != "field":
            parts.append(BLANKS if kind == "blanks" else word)
        else:
            parts.append(_field(word, following.text[0] if following and following.kind != "field" else ""))
    return tuple(parts)


def _field(name: str, follower: str) -> Part:
    if name == "suffix":
        return _SUFFIX
    kind = f"[^\n{follower}]" if follower in ('"', "<", ">") else NAME_CHARACTER
    overlaps = bool(re.fullmatch(kind, follower))
    field = chars(f"(?:(?!{re.escape(follower)}){kind})" if overlaps else kind, yields=overlaps)
    return field if name == "_" else named(name, field)


def any_template(texts: Iterable[str]) -> Part:
    """The first of these markers that fits, with no groups for its fields."""
    return anonymous(one_of(*map(template, texts)))


def lead_of(pattern: Pattern) -> str:
    """The literal text that a pattern starts with."""
    return pattern[0] if pattern and isinstance(pattern[0], str) else ""
