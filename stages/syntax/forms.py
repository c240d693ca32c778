"""The compiled form of a `Form`, called a *wrapper*, and of each of its calls, called a *shape*.

They make the patterns for the places around a call's body: where it opens, what follows it, and where it ends if it
broke. `bodies` has those for the inside.
"""

import re
from collections.abc import Iterable
from typing import Any, Final, Literal, TypeAlias

from attrs import evolve

from stages.dialects import Call, Elements, Envelope, Form, JsonObject, Keywords, Tagged, Text
from stages.dialects.common import ENVELOPE, LISTED, PYTHON
from stages.dialects.templates import escaped, lead
from stages.mentions import ELEMENTS
from stages.syntax.bodies import Tags, body_starts
from stages.syntax.choice import Choice
from stages.syntax.patterns import (
    BLANKS,
    END,
    HERE,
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
    repeated,
    template,
    token,
)
from stages.syntax.wait import Wait

Options: TypeAlias = list[tuple[Any, Pattern]]

# What follows a call's closing markers, if it is not the `Opening` of a sibling.
Follower: TypeAlias = Literal["call", "unreadable sibling", "end", "prose"]

_NOT_AFTER_WORD: Final = as_is("(?<![0-9A-Za-z_].)")  # lets the search itself pass over a subscript
_STILL_OPEN: Final = as_is("(?(2)(?!))(?(4)(?!))")  # neither the group "list" nor "closer" of `Shape._closing`
_CLOSED: Final = as_is("(?(4)|(?!))")
_NO_LIST: Final = as_is("(?P<list>){0}")  # never set, but it keeps the numbers of the groups that those two test
_STRAY_CLOSER: Final = join("</", chars(r"[^<>\s]", 32), ">")
_NOISE: Final = chars("[^<]", yields=True)
_LONGEST_END: Final = 64  # of a marker with blanks or a suffix; a longer one ends a sleep only when the window slides


class Opening:
    """The start of a call."""

    def __init__(self, shape: "Shape", wrapped: bool = True, damaged: bool = False) -> None:
        self.shape, self.damaged = shape, damaged
        self.wrapped = wrapped  # its wrapper's opener stands before it
        self.is_odd: bool = damaged or shape.is_repair or not (wrapped and shape.form.opener)  # it may need a note


def fenced(call: Call) -> Call:
    """The same call with a fence around its body."""
    return evolve(call, head=f"{call.head} ```json", end=[f"``` {end}" for end in call.end] or "```", damaged=())


class Wrapper:
    """`breaks` end a message, if the calls are the body of one. A `repair` is another body in a known wrapper."""

    def __init__(
        self, form: Form, think_closers: tuple[str, ...], breaks: tuple[Pattern, ...] = (), repair: bool = False
    ) -> None:
        self.form, self.think_closers, self.breaks, self.repair = form, think_closers, breaks, repair
        self.is_bare: bool = form.plain  # its calls have no reserved marker of the model's own family
        self.openers = [template(opener) for opener in form.opener]
        self.bracket: Pattern = ("[", BLANKS) if form.brackets else ()
        self.takes_unwrapped: bool = form.optional or not form.opener
        self.heads = [template(call.head) for call in form.calls if lead(call.head)]
        # Whether a broken call ends at its own end marker, so that its siblings can still be read.
        has_markers = any(call.end and lead(call.head) for call in form.calls)
        self.bounds_each_call: bool = has_markers and (form.section or not form.closer)
        self._shapes: list[Shape] = []
        self._bounds: Choice | None = None

    def shapes(self) -> list["Shape"]:
        if not self._shapes:
            calls = self.form.calls
            unfenced = [call for call in calls if isinstance(call.body, JsonObject) and "```" not in call.head]
            repairs = [] if self.form.plain or self.repair else [fenced(call) for call in unfenced]
            self._shapes = [Shape(call, self, self.repair) for call in calls] + [
                Shape(call, self, True) for call in repairs
            ]
        return self._shapes

    def leads(self) -> set[str]:
        """The literal text that its calls can start with. It is "" for a call that starts with its name."""
        unwrapped = self.form.calls if self.takes_unwrapped else ()
        leads = {"[" if self.form.brackets else lead(call.head) if call.head else "{" for call in unwrapped}
        return leads | {lead_of(opener) for opener in self.openers}

    def openings(self) -> Options:
        options: Options = []
        noise = maybe(named("noise", _NOISE), BLANKS) if self.form.noise else ""
        for shape in self.shapes():
            for head in (shape.call.head, *shape.call.damaged):
                opening = Opening(shape, damaged=head != shape.call.head)
                options += [
                    (opening, (*opener, BLANKS, *self.bracket, noise, named("start"), *start))
                    for opener in self.openers
                    for start in shape.starts(head)
                ]
            for start in shape.starts(shape.call.head) if self.takes_unwrapped else []:
                first, *rest = (*self.bracket, named("start"), *start) if self.form.brackets else start
                placed = _NOT_AFTER_WORD if self.form.plain and first in ("[", "{") else ""
                options.append((Opening(shape, wrapped=False), (first, placed, *rest)))
        return options

    def listed(self) -> Options:
        """The same wrapper around envelopes under a `tool_calls` key."""
        return self.around([ENVELOPE], LISTED.opener, LISTED.closer[0])

    def repairs(self) -> Options:
        """The same wrapper around JSON or Python: alone, in a list or in a fence."""
        return [
            *self.around([ENVELOPE, PYTHON, Call(head="{name}", body=JsonObject())]),
            *self.around([ENVELOPE, PYTHON], brackets=True),
            *self.around([ENVELOPE, PYTHON], ("```json", "```python", "```"), "```"),
        ]

    def around(
        self, calls: Iterable[Call], openers: Iterable[str] = ("",), closer: str = "", brackets: bool = False
    ) -> Options:
        """The openings of other calls in this wrapper, perhaps inside an opener and a closer of their own."""
        own = self.form
        opener = [f"{outer} {inner}".strip() for outer in own.opener for inner in openers]
        closers = [f"{closer} {each}".strip() for each in own.closer] + ([closer] if closer else [])
        form = Form(opener=opener, calls=calls, closer=closers, separator=",", brackets=brackets, new_id=own.new_id)
        return Wrapper(form, self.think_closers, repair=True).openings()

    def starts_in(self, text: str) -> bool:
        """Whether a text holds the first marker of one of its calls."""
        return any(lead_of(start) in text for start in self.openers + self.heads)

    def closers(self) -> tuple[str, ...]:
        """The markers that end a broken call."""
        return (
            tuple([end for call in self.form.calls for end in call.end]) if self.bounds_each_call else self.form.closer
        )

    def bounds(self) -> Choice:
        """What may bound the remains of a broken call."""
        if self._bounds is None:
            options: Options = [("break", each) for each in self.breaks]
            options += [("closer", template(each)) for each in self.closers()]
            options += [("opener", each) for each in (self.heads if self.bounds_each_call else self.openers)]
            options += [("fence", ("\n```",)), *[("think closer", template(each)) for each in self.think_closers]]
            self._bounds = Choice([*options, ("newline", ("\n",)) if self.form.plain else ("blank line", ("\n\n",))])
        return self._bounds


class Shape:
    def __init__(self, call: Call, wrapper: Wrapper, is_repair: bool) -> None:
        self.call, self.wrapper, self.form, self.is_repair = call, wrapper, wrapper.form, is_repair
        form = wrapper.form
        # Whether it is whole only with its wrapper's closer, unless what follows shows that the closer was left out.
        self.needs_closer: bool = bool(form.opener and form.closer) and not (form.section or form.brackets)
        # Copies of what each call asks of the declaration, whose attributes are slow to read when this is compiled.
        self.body, self.name_of = call.body, None if form.name_of is str else form.name_of
        self.is_plain: bool = form.plain
        self.is_atomic: bool = form.atomic
        self.is_alone = form.where == "alone"
        self.is_list: bool = form.brackets
        self.has_opener, self.has_closer = bool(form.opener), bool(form.closer)
        self.needs_end = bool(call.end) and not wrapper.breaks  # or else its end marker is a stop token
        self.has_name_in_head: bool = not call.body.holds_name
        self.has_raw_values = isinstance(call.body, (Tagged, Elements, Text))
        self.is_tagged, self.is_envelope = isinstance(call.body, Tagged), isinstance(call.body, Envelope)
        self._tags: Tags | None = None
        self._followers: list[Choice | None] = [None, None]
        self._sleeps: dict[int, Wait | None] = {}

    def starts(self, head: str) -> list[Pattern]:
        return [(*template(head), *start) for start in body_starts(self.call, self.form)]

    def tags(self) -> Tags:
        if self._tags is None:
            self._tags = Tags(self.call, self.form, self.wrapper.think_closers)
        return self._tags

    def followers(self, wrapped: bool) -> Choice:
        """What may come after the arguments: the markers that close them, and then a `Follower` or a sibling.

        The group "closed" is after those markers. Each has a group of its own, which is unset if it is missing.
        """
        followers = self._followers[int(wrapped)]
        if followers is None:
            followers = self._followers[int(wrapped)] = Choice(self._next_things(wrapped), self._closing(wrapped))
        return followers

    def _closing(self, wrapped: bool) -> Pattern:
        call, form = self.call, self.form
        end, closer = any_template(call.end), any_template(form.closer)
        surplus = any_template([each for each in call.end if "{name}" not in each])
        if wrapped and not form.plain:
            own = (call.body.closer,) if isinstance(call.body, Tagged) else ()
            meaningful = any_template((*own, *self.wrapper.think_closers, *[f"</{each}>" for each in ELEMENTS])).whole
            stray = [(as_is(f"(?!{meaningful})"), _STRAY_CLOSER)] if form.closer else []
            surplus = one_of(*stray, *([] if self.has_raw_values else [(token(r"[}\]]"),)]))
        junk = join(one_of((), (repeated("{1,4}?", BLANKS, surplus),)), maybe(_NOISE) if form.noise else "")
        again = "" if form.plain else repeated("{0,3}", BLANKS, closer)
        return (
            maybe(BLANKS, named("end", end)),
            maybe(BLANKS, maybe(",", BLANKS), named("list", "]")) if form.brackets else _NO_LIST,
            one_of(
                (named("junk", junk), BLANKS, named("closer", closer), named("again", again)),
                (named("surplus", repeated("{0,4}", BLANKS, surplus)),),
            ),
            named("closed"),
        )

    def _next_things(self, wrapped: bool) -> Options:
        form, wrapper = self.form, self.wrapper
        options: Options = [("end", (BLANKS, END)), *[("call", (BLANKS, *each)) for each in wrapper.breaks]]
        if form.where != "anywhere" or form.brackets or (wrapped and not wrapper.breaks) or form.section:
            options += self._siblings()
        if wrapped and self.needs_closer and not (form.plain or form.atomic or form.noise or self.is_repair):
            options += [
                (Opening(self), (_CLOSED, "\n", named("next"), *opener, BLANKS, named("start"), *start))
                for opener in wrapper.openers[:1]
                for start in self.starts(self.call.head)
            ]
        if not form.plain:  # an opener with a space after it is more likely a mention
            options += [
                ("call", (BLANKS, *each, maybe("\n", BLANKS), token(r"[\w<{\[\]]"))) for each in wrapper.openers
            ]
        for head in wrapper.heads if not form.plain else []:
            is_inside = wrapped and form.section and wrapper.bounds_each_call
            options.append(("unreadable sibling" if is_inside else "call", (BLANKS, anonymous(*head))))
        return [*options, ("prose", ())]

    def _siblings(self) -> Options:
        form = self.form
        is_separated = bool(form.separator or form.brackets)
        separators = [template(escaped(each)) for each in dict.fromkeys([form.separator.strip() or ",", ","])]
        gap: Pattern = (BLANKS, maybe(one_of(*separators), BLANKS)) if is_separated else (BLANKS,)
        noise = maybe(named("noise", _NOISE), BLANKS) if form.noise else ""
        options: Options = []
        for shape in self.wrapper.shapes():
            starts = shape.starts(shape.call.head)
            if form.brackets and isinstance(shape.call.body, Keywords):  # a sibling that will fail must fail alone
                starts.append((*template(shape.call.head), HERE, "("))
            options += [
                (Opening(shape), (_STILL_OPEN, *gap, named("next"), noise, named("start"), *start))
                for start in starts
                if is_separated or (lead_of(start) and form.where != "alone")
            ]
        return options

    def sleep(self, wrapped: bool, thinking: bool) -> Wait | None:
        """How to wait for a call that is delivered whole: nothing in it matters before the marker that ends it."""
        key = int(wrapped) + 2 * int(thinking)
        if key not in self._sleeps:
            form = self.form
            ends = () if form.plain else form.closer if wrapped and self.needs_closer else self.call.end
            markers = ends + (self.wrapper.think_closers if thinking else ())
            lengths = [len(each) if lead(each) == each else _LONGEST_END for each in markers]
            self._sleeps[key] = Wait(re.compile(any_template(markers).whole).search, max(lengths)) if ends else None
        return self._sleeps[key]
