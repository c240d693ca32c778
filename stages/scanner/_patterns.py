"""Regular expressions that also know when the text so far is too short to tell.

`re` cannot say "this might still match". So each piece of a pattern has a second, *loose* form, which also matches any
start of the piece that the text ends in. A loose match that stops short of the text's end is final: no later text could
change it. One that touches the end means "wait".
"""

import re
import string
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from stages.scanner._waiting import ALL_UNREAD, NeedData

Label = TypeVar("Label")
Match: TypeAlias = re.Match[str]

# These bound how far a pattern looks ahead, so that waiting for one costs a bounded time.
LONGEST_FIELD = 256  # a name, key or id in a marker
MOST_BLANKS = 8192  # between two parts of a marker


class Part(NamedTuple):
    whole: str
    loose: str


Pattern: TypeAlias = tuple[str | Part, ...]  # a str is literal text

_GROUP = re.compile(r"\(\?P<(\w+)>")


@cache
def _literal(text: str) -> Part:
    # `re` runs "(?:a|)" faster than "(?:a)?", and the look ahead spares it trying each length when the text goes on.
    start = "".join(f"(?:{re.escape(char)}" for char in text[:-1]) + "|)" * len(text[:-1])
    return token(re.escape(text), start and f"(?!.{{{len(text)}}}){start}")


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


def maybe(*parts: str | Part) -> Part:
    return one_of(parts, ())


def repeated(count: str, *parts: str | Part) -> Part:
    """`count` is a quantifier, such as "{0,3}"."""
    return Part(*(f"(?:{form}){count}" for form in join(*parts)))


def run(kind: str, most: int = LONGEST_FIELD, yields: bool = False) -> Part:
    """One or more characters of a class: all that there are, unless it `yields` some to what follows."""
    return token(f"{kind}{{1,{most}}}{'' if yields else '+'}")


def named(name: str, *parts: str | Part) -> Part:
    return Part(*(f"(?P<{name}>{form})" for form in join(*parts)))


def anonymous(*parts: str | Part) -> Part:
    """The same, without its named groups."""
    return Part(*(_GROUP.sub("(?:", form) for form in join(*parts)))


BLANKS = as_is(rf"\s{{0,{MOST_BLANKS}}}+")
END = as_is(r"\Z")
HERE = as_is("(?P<here>)")  # where to go on reading; the rest of the pattern only looks ahead
NAME_CHARACTER = r"[\w.:/@$+-]"
_SUFFIX = maybe(":", run(r"\w", 32))


@cache
def template(text: str) -> Pattern:
    """A marker as a dialect declares it.

    A field is text on one line. It runs to the character that follows it in the template. Unless that is `"`, `<` or
    `>`, it is made of the characters of a name.
    """
    items = list(string.Formatter().parse(text))
    parts: list[str | Part] = []
    for index, (literal, name, _, _) in enumerate(items):
        parts += [BLANKS if word == " " else word for word in re.split("( )", literal) if word]
        if name == "suffix":
            parts.append(_SUFFIX)
        elif name is not None:
            follower = items[index + 1][0][:1] if index + 1 < len(items) else ""
            kind = f"[^\n{follower}]" if follower in ('"', "<", ">") else NAME_CHARACTER
            overlaps = bool(re.fullmatch(kind, follower))
            field = run(f"(?:(?!{re.escape(follower)}){kind})" if overlaps else kind, yields=overlaps)
            parts.append(field if name == "_" else named(name, field))
    return tuple(parts)


def any_template(texts: Iterable[str]) -> Part:
    return one_of(*map(template, texts))


def lead_of(pattern: Pattern) -> str:
    """The literal text that a pattern starts with."""
    return pattern[0] if pattern and isinstance(pattern[0], str) else ""


class Choice(Generic[Label]):
    """What a state is prepared to meet next: one regular expression, with a label for each option, the first that fits.

    `options[match.lastindex]` is the label, with the number of each of that option's named groups. Every option starts
    with the `shared` pattern. To be searched for, each must start with literal text.
    """

    def __init__(self, options: Iterable[tuple[Label, Pattern]], shared: Pattern = ()) -> None:
        self.options: dict[int | None, tuple[Label, dict[str, int]]] = {}
        self.patterns: list[Pattern] = []
        prefix = join(*shared)
        names = _GROUP.findall(prefix.whole)
        common, count = {name: number for number, name in enumerate(names, 1)}, len(names)
        branches = []
        for label, pattern in options:
            self.patterns.append(pattern)
            lead = "" if shared else lead_of(pattern)  # a search needs a first character that is never loose
            branch = join(as_is(re.escape(lead[0])), lead[1:], *pattern[1:]) if lead else join(*pattern)
            names = _GROUP.findall(branch.whole)
            groups = common | {name: number for number, name in enumerate(names, count + 1)}
            count += len(names) + 1
            self.options[count] = (label, groups)
            branches.append((branch, as_is("()")))
        self._regex = Part(*(_GROUP.sub("(", form) for form in join(prefix, one_of(*branches))))
        self._wait = NeedData(self._is_decided, ALL_UNREAD)

    @cached_property
    def whole(self) -> re.Pattern[str]:
        return re.compile(self._regex.whole, re.DOTALL)

    @cached_property
    def loose(self) -> re.Pattern[str]:
        return re.compile(self._regex.loose, re.DOTALL)

    def match(self, text: str, pos: int, finished: bool) -> Match | NeedData | None:
        """The option that stands at `pos`, if one does. Unless the text is `finished`, it may be too early to say."""
        if finished:
            return self.whole.match(text, pos)
        match = self.loose.match(text, pos)
        return self._wait if (pos if match is None else match.end()) == len(text) else match

    def unfinished(self, text: str, pos: int) -> Match | None:
        """The option that the text ends in the middle of, if there is one."""
        match = self.loose.match(text, pos)
        return match if match and match.end() == len(text) else None

    def _is_decided(self, unread: str, start: int = 0) -> bool | None:
        if len(unread) > LONGEST_FIELD and unread[-1].isspace():  # one more of many blanks is not worth a look
            return None
        match = self.loose.match(unread)
        return True if match is None or match.end() < len(unread) else None
