"""Guesses what is written around each call's arguments, and around all calls. The likeliest guess comes first.

Two calls are written as

    opener  start NAME middle BODY end  separator  start NAME middle BODY end  closer

What follows the first body and also the second is a call's `end`. What precedes both names is its `start`.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from attrs import evolve

from pipeline.learning.bodies import Guess
from pipeline.learning.errors import Reasons, Refused
from pipeline.learning.markup import (
    atoms,
    back,
    between,
    first_atom,
    front,
    has_field,
    is_reserved,
    is_token,
    last_atom,
    marker,
    markers,
)
from pipeline.learning.probe import CALL, Probe
from pipeline.learning.sentinels import AN_ID, ANYTHING, FIELDS, NAME
from pipeline.learning.turn import Turn
from stages.dialects import Call, Elements, Form, JsonObject, Keywords, Nothing, Tagged
from stages.dialects.bodies import Body
from stages.dialects.mistral import nine_characters
from stages.ids import random_id


class Layout(NamedTuple):
    """Rendered text, shared out between a form and its call."""

    opener: str
    start: str
    end: str
    closer: str
    separator: str = ""
    section: bool = False
    brackets: bool = False
    inner: tuple[str, str] = ("", "")  # each call's own wrapper, where that is declared as part of the outer one


def guesses(probe: Probe, turn: Turn, guess: Guess, reasons: Reasons) -> Iterator[list[Form]]:
    """Where a guess cannot be declared, the reason is added to `reasons`."""
    lead, middle, tail = _pieces(turn.calls([CALL]), guess)
    gap = None
    if probe.takes_several:
        two = turn.calls([CALL, CALL])
        gap, _, tail = _pieces(two[guess.span(two)[1] :], guess)
    empty = turn.calls([(NAME, {})]).rpartition(NAME)[2]
    ids = _ids(probe, AN_ID in lead + middle)
    for layout in dict.fromkeys(_layouts(lead, gap, tail, guess.body)):
        with reasons:
            for form in _forms(layout, _calls(layout, middle, guess.body, empty)):
                form = evolve(form, **ids)
                first = evolve(form, opener=(), plain=True, optional=False, where="first")
                yield [form, first] if turn.prompt_opens_call and form.opener else [form]


def _pieces(text: str, guess: Guess) -> tuple[str, str, str]:
    """What stands before the first call's name, between that and its body, and after the body."""
    start, end = guess.span(text)
    if guess.body.holds_name:
        return text[:start].replace(NAME, ANYTHING), "", text[end:]
    if NAME not in text[:start]:
        raise Refused("the tool's name comes after its arguments")
    lead, _, middle = text[:start].rpartition(NAME)
    return lead.replace(NAME, ANYTHING), middle, text[end:]


def _ids(probe: Probe, is_written: bool) -> dict[str, Any]:
    """A call's id comes back in the next request, where some templates refuse all but their own kind."""
    if not probe.written(calls=[CALL], ids=[random_id()]):
        return {"keeps_id": "[A-Za-z0-9]{9}", "new_id": nine_characters}
    return {"keeps_id": ".+"} if is_written else {}


def _layouts(lead: str, gap: str | None, tail: str, body: Body) -> Iterator[Layout]:
    for start, separator, end in _divisions(lead, gap, tail):
        opener, closer = back(lead, start)[0].strip(), front(tail, end)[1].strip()
        if gap is not None and not (separator or _is_led(start, body)):
            separator = "\n"  # or nothing would show the next call
        if opener.endswith("[") and closer.startswith("]") and separator in (",", ""):
            yield Layout(opener[:-1], start, end, closer[1:], brackets=True)
        if not (opener or closer or (isinstance(body, Elements) and body.prefix)):
            yield from (each._replace(separator=separator) for each in _own_wrappers(start, end))
        yield Layout(opener, start, end, closer, separator, section=bool(opener))
        if opener and start.strip() and body.holds_name:  # no head can stand before an envelope
            yield Layout(f"{opener} {start}", "", "", f"{end} {closer}", separator, inner=(start, end))


def _is_led(start: str, body: Body) -> bool:
    """Whether a call starts with literal text."""
    return not start.lstrip().startswith(tuple(FIELDS)) if start.strip() else body.holds_name


def _divisions(lead: str, gap: str | None, tail: str) -> Iterator[tuple[str, str, str]]:
    """The ways to divide the gap between two calls, as (start, separator, end)."""
    if gap is None:  # the template takes one call a turn
        if listed := re.search(r"\[\s*([^][]*)$", lead):
            yield listed[1], "", between(tail, "", "]")
        yield lead, "", tail
        return
    long_end, rest = front(gap, tail)
    separator, start = back(rest, lead)
    ways = [(start, separator.strip(), long_end)]
    rest, start = back(gap, lead)
    end, separator = front(rest, tail)
    ways.append((start, separator.strip(), end))
    # A token that could end one call or start the next does the latter, if it also starts the whole.
    yield from ways[::-1] if lead.lstrip().startswith(long_end[len(end) :].strip()) else ways


def _own_wrappers(start: str, end: str) -> Iterator[Layout]:
    """Each call has its own wrapper. Declared as one, it gives a note for a call that cannot be read."""
    first, last = first_atom(start), last_atom(end)
    is_whole = not (has_field(start) or re.search(r"""[<\[({"']""", start))  # the name stands in no bracket of it
    opener = first if is_token(first) else start if is_whole else ""
    if opener.strip():
        if closer := last if is_token(last) else end.lstrip(")]}").strip():
            yield Layout(opener, front(start, opener)[1], end.rpartition(closer)[0], closer)
        yield Layout(opener, front(start, opener)[1], end, "")


def _calls(layout: Layout, middle: str, body: Body, empty: str) -> list[Call]:
    """The usual call, and any other spelling. `empty` is what follows the name in a call with no arguments."""
    if has_field(layout.end + layout.opener + layout.closer):
        raise Refused("a name, an id or a number stands outside a call's head, where no declaration can have one")
    head, end = marker(layout.start + ("" if body.holds_name else NAME + middle)), markers(layout.end)
    if isinstance(body, Tagged) and re.fullmatch(r"</\w+>", body.closer):
        body = evolve(body, repairs=True)
    if isinstance(body, Tagged) and middle.isspace() and not (body.padded or body.key.startswith(("<", "["))):
        head += middle[0]  # or a grammar would let the first key run into the name
    if isinstance(body, Elements) and body.prefix:  # a prefix belongs to its tag
        end = tuple(each.replace(f"{body.prefix} ", body.prefix) for each in end)
    calls = [Call(head=head, body=body, end=end)]
    if isinstance(body, JsonObject) and (bare := _without_id(middle)) != middle:
        calls.append(Call(head=marker(layout.start + NAME + bare), body=body, end=end))
    empty = back(empty, "]" * layout.brackets + layout.closer)[0]
    usual = [atoms(middle + nothing + layout.end) for nothing in ("", "{}", "()")]
    if empty.strip() and not body.holds_name and (atoms(empty) not in usual or not _reads_empty(body, empty)):
        calls.append(Call(head=marker(layout.start + NAME + empty), body=Nothing()))
    return calls


def _forms(layout: Layout, calls: list[Call]) -> Iterator[Form]:
    body = calls[0].body
    is_marked = bool(layout.opener.strip() or layout.brackets) or _is_led(layout.start, body)
    is_plain = not is_reserved(layout.opener + between(layout.start, "", NAME))
    # What is ordinary text is best read as such, but then an envelope must have the usual keys.
    for plain in (True, False) if is_plain and layout.opener.strip() and body.holds_name else (is_plain,):
        yield Form(
            opener=markers(layout.opener, layout.inner[0]),
            calls=calls,
            closer=markers(layout.closer, layout.inner[1]),
            separator=layout.separator,
            brackets=layout.brackets,
            section=layout.section,
            optional=bool(layout.opener.strip()) and not layout.brackets and is_reserved(layout.start),
            atomic=layout.brackets and (plain or isinstance(body, Keywords)),
            plain=plain,
            where="anywhere" if is_marked else "alone",
        )


def _without_id(middle: str) -> str:
    """A server gives calls their ids, so a model may leave out one that has a token to itself."""
    before, found, after = middle.partition(AN_ID)
    return after if found and is_token(before.strip()) and after.strip() else middle


def _reads_empty(body: Body, empty: str) -> bool:
    """Whether the body's own reader takes the arguments of a call that has none."""
    return ("()" if isinstance(body, Keywords) else "{}" if body.ends_itself else "") in "".join(empty.split())
