"""Guesses how a call's arguments are written. The likeliest guess comes first."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from attrs import evolve

from pipeline.learning.errors import Refused
from pipeline.learning.markup import back, between, front, marker
from pipeline.learning.probe import CALL
from pipeline.learning.sentinels import (
    A_TYPE,
    KEY,
    NAME,
    NUMBER,
    NUMBER_KEY,
    OTHER_KEY,
    OTHER_VALUE,
    VALUE,
)
from pipeline.learning.turn import Turn
from stages.dialects import BareObject, Elements, Envelope, JsonObject, Keywords, Tagged
from stages.dialects.bodies import Body

_QUOTE = r"""\\?["']"""
_NAME_KEY = re.compile(rf"""["']([^"']+)["']\s*:\s*["']{NAME}["']""")
_ARGUMENTS_KEY = re.compile(rf"""["']([^"']+)["']\s*:\s*"?\{{\s*{_QUOTE}{KEY}""")


class Guess(NamedTuple):
    body: Body
    span: Callable[[str], tuple[int, int]]  # where the first such body is, in a text with the probe's usual call


def guesses(turn: Turn) -> Iterator[Guess]:
    one = turn.calls([CALL])
    for sentinel, what in ((NAME, "the tool's name"), (KEY, "the keys of arguments")):
        if sentinel not in one:
            raise Refused(f"it does not write {what} as given")
    before, to_value = between(one, "", KEY).rstrip(), between(one, KEY, VALUE)
    if re.search(rf"\{{\s*{_QUOTE}$", before):
        name, arguments = _NAME_KEY.search(one), _ARGUMENTS_KEY.search(one)
        if name and arguments:
            yield Guess(Envelope(name=name[1], arguments=arguments[1]), _envelope)
        yield Guess(JsonObject(), _brackets)
        return
    if before.endswith("(") and "=" in to_value:
        yield Guess(Keywords(), _brackets)
    if before.endswith(("{", "(")):
        quote = to_value.lstrip(":= ")
        yield Guess(BareObject(quote=quote if len(quote) > 1 else '"""'), _brackets)  # it reads JSON's strings too
    elif element := re.match(rf"(.*?)</{KEY}>", between(one, VALUE), re.DOTALL):
        yield Guess(Elements(prefix=element[1]), _tags(element[1] + "<", element[0]))
    else:
        yield from _tagged(turn, one)


def _enclosing(text: str, start: int, end: int) -> tuple[int, int]:
    """The innermost brackets around this part of the text. Sentinels hold none, so counting is enough."""
    opened = []
    for at, char in enumerate(text):
        if char in "{(":
            opened.append(at)
        elif char in "})" and opened and (first := opened.pop()) < start and at >= end:
            return first, at + 1
    raise Refused("the brackets around the arguments do not close")


def _brackets(text: str) -> tuple[int, int]:
    return _enclosing(text, text.index(KEY), text.index(VALUE))


def _envelope(text: str) -> tuple[int, int]:
    return _enclosing(text, *_brackets(text))


def _tags(lead: str, closer: str) -> Callable[[str], tuple[int, int]]:
    def span(text: str) -> tuple[int, int]:
        if lead + KEY not in text or VALUE + closer not in text:
            raise Refused("an argument is not written alike in every call")
        return text.index(lead + KEY), text.index(VALUE + closer) + len(VALUE + closer)

    return span


def _tagged(turn: Turn, one: str) -> Iterator[Guess]:
    """An argument is `lead` KEY `to_value` VALUE `closer`, and a `separator` may stand between two."""
    before, to_value, after = between(one, "", KEY).rpartition(NAME)[2], between(one, KEY, VALUE), between(one, VALUE)
    gap = between(turn.calls([(NAME, {KEY: VALUE, OTHER_KEY: OTHER_VALUE})]), VALUE, OTHER_KEY)
    number = between(turn.calls([(NAME, {NUMBER_KEY: NUMBER})]), "", str(NUMBER)).replace(NUMBER_KEY, KEY)
    quote = to_value[-1] if to_value.endswith(('"', "'")) and not number.endswith(to_value[-1]) else ""
    to_value, after, gap = to_value.removesuffix(quote), after.removeprefix(quote), gap.removeprefix(quote)

    # Where a closer ends and the next key begins is not always plain, so there are three opinions.
    unlike_empty_call = front(before, turn.calls([(NAME, {})]).rpartition(NAME)[2])[1].lstrip()
    leads = (unlike_empty_call, back(before, front(gap, after)[1])[1], back(before, gap)[1])
    for lead in dict.fromkeys(lead for lead in leads if lead.strip() and gap.endswith(lead)):
        closer, separator = front(gap.removesuffix(lead), after)
        if quote and not closer and "\n" in separator and after.startswith("\n"):  # JSON's strings hold no newline
            closer = "\n"
        if not closer:
            continue
        key = lead + KEY + to_value
        numbers = number[len(between(one, "", KEY)) - len(lead) :]  # the same marker, before a number
        for body in _bodies(key, numbers, closer, is_json=bool(quote)):
            if separator.strip():
                body = evolve(body, other_keys=[f"{marker(separator)} {body.key}"])
            yield Guess(body, _tags(lead, quote + closer))
    raise Refused("arguments are neither in an object nor each between two markers")


def _bodies(key: str, numbers: str, closer: str, is_json: bool) -> Iterator[Tagged]:
    padded = key.endswith("\n") and closer.startswith("\n") and bool(closer.strip())
    options: dict[str, Any] = {"padded": padded}
    words, others = re.split(r"([^\W_]+)", key), re.split(r"([^\W_]+)", numbers)
    differing = [at for at, (word, other) in enumerate(zip(words, others, strict=False)) if word != other]
    if is_json:
        # A value is JSON wherever its {type} is not `string_type`. So any word of the marker can stand for that.
        own = [at for at, word in enumerate(words) if at % 2 and not word.lower().startswith("zq")]
        if not own:
            raise Refused("values are JSON, and no declaration can say so of this marker")
        words[own[-1]] = A_TYPE
    elif len(differing) == 1 and len(words) == len(others):  # it names the value's type
        options["string_type"], words[differing[0]] = words[differing[0]], A_TYPE
    elif numbers != key and KEY in numbers:
        options["other_keys"] = marker(numbers)
    # A newline beside a value is part of the marker, unless it is one of two.
    ends_line, starts_line = ("\n" * (edge == "\n" and not padded) for edge in (key[-1], closer[0]))
    body = Tagged(key=marker("".join(words)) + ends_line, closer=starts_line + marker(closer), **options)
    yield body
    yield evolve(body, cdata=True)
