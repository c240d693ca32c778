"""The compiled form of a `Form`, called a *frame*, and of each of its calls, called a *shape*."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, TypeAlias

from attrs import evolve, frozen

from stages.dialects import Call, Elements, Form, JsonObject, Keywords, Tagged
from stages.dialects.common import ENVELOPE, LISTED, PYTHON
from stages.scanner._body_patterns import Tags, body_starts
from stages.scanner._patterns import (
    BLANKS,
    END,
    HERE,
    Choice,
    Pattern,
    anonymous,
    any_template,
    as_is,
    join,
    lead_of,
    maybe,
    named,
    one_of,
    repeated,
    run,
    template,
    token,
)
from stages.scanner._waiting import NeedData

# In a match of `Shape.followers`: the call's end, a list's bracket, junk, the closer, that again, and surplus closers.
CLOSING_GROUPS = (1, 2, 3, 4, 5, 6)

_NOT_AFTER_WORD = as_is("(?<![0-9A-Za-z_].)")  # lets the search itself pass over a subscript
_STRAY_CLOSER = join("</", run(r"[^<>\s]", 32), ">")
_QUOTING_CLOSERS = ("</pre>", "</code>", "</blockquote>")
_NOISE = run("[^<]", yields=True)
_LONGEST_END = 64  # of a marker with blanks or a suffix; a longer one ends a sleep only when the window slides


@frozen(eq=False)
class Opening:
    """The start of a call."""

    shape: "Shape"
    wrapped: bool = True  # its wrapper's opener stands before it
    damaged: bool = False


Bound: TypeAlias = Literal["opener", "closer", "blank line"]
Follower: TypeAlias = Opening | Literal["unreadable call", "end", "prose"]


def fenced(call: Call) -> Call:
    """The same call with a fence around its body."""
    return evolve(call, head=f"{call.head} ```json", end=[f"``` {end}" for end in call.end] or "```", damaged=())


class Frame:
    """A `foreign` frame belongs to another family than the model's. A `repair` is another body in a known wrapper."""

    def __init__(self, form: Form, think_closers: tuple[str, ...], foreign: bool = False, repair: bool = False) -> None:
        self.form, self.think_closers, self.foreign, self.repair = form, think_closers, foreign, repair
        self.openers = [template(opener) for opener in form.opener]
        self.bracket: Pattern = ("[", BLANKS) if form.brackets else ()
        self.takes_unwrapped = form.optional or not form.opener

    @cached_property
    def shapes(self) -> list["Shape"]:
        calls = self.form.calls
        unfenced = [call for call in calls if isinstance(call.body, JsonObject) and "```" not in call.head]
        repairs = [] if self.form.plain or self.repair else map(fenced, unfenced)
        return [*(Shape(call, self) for call in calls), *(Shape(call, self, is_repair=True) for call in repairs)]

    @property
    def leads(self) -> set[str]:
        """The literal text that its calls can start with. It is "" for a call that starts with its name."""
        leads = set(map(lead_of, self.openers))
        for call in self.form.calls if self.takes_unwrapped else ():
            leads.add("[" if self.form.brackets else lead_of(template(call.head)) if call.head else "{")
        return leads

    def openings(self) -> Iterator[tuple[Opening, Pattern]]:
        form = self.form
        gap = (maybe(named("noise", _NOISE), BLANKS),) if form.noise else ()
        for shape in self.shapes:
            for opener in self.openers:
                for head in (shape.call.head, *shape.call.damaged):
                    tag = Opening(shape, damaged=head != shape.call.head)
                    for start in shape.starts(head):
                        yield tag, (*opener, BLANKS, *self.bracket, *gap, named("start"), *start)
            for start in shape.starts(shape.call.head) if self.takes_unwrapped else ():
                lead, *rest = (*self.bracket, named("start"), *start) if form.brackets else start
                placed = _NOT_AFTER_WORD if form.plain and lead in ("[", "{") else ""
                yield Opening(shape, wrapped=False), (lead, placed, *rest)

    def listed(self) -> Iterator[tuple[Opening, Pattern]]:
        """The same wrapper around envelopes under a `tool_calls` key."""
        return self._repair(LISTED.opener, LISTED.closer[0], calls=[ENVELOPE])

    def repairs(self) -> Iterator[tuple[Opening, Pattern]]:
        """The same wrapper around JSON or Python: alone, in a list or in a fence."""
        yield from self._repair(calls=[ENVELOPE, PYTHON, Call(head="{name}", body=JsonObject())])
        yield from self._repair(brackets=True)
        yield from self._repair(("```json", "```python", "```"), "```")

    def _repair(
        self,
        openers: Iterable[str] = ("",),
        closer: str = "",
        calls: Iterable[Call] = (ENVELOPE, PYTHON),
        brackets: bool = False,
    ) -> Iterator[tuple[Opening, Pattern]]:
        """The openings of other calls in this wrapper, perhaps inside an opener and a closer of their own."""
        own = self.form
        opener = [f"{outer} {inner}".strip() for outer in own.opener for inner in openers]
        closers = [*(f"{closer} {each}".strip() for each in own.closer), *filter(None, [closer])]
        form = Form(opener=opener, calls=calls, closer=closers, separator=",", brackets=brackets, new_id=own.new_id)
        return Frame(form, self.think_closers, self.foreign, repair=True).openings()

    def around(self, calls: Iterable[Call]) -> Choice[Opening]:
        """The same wrapper around other families' calls."""
        return Choice(self._repair(calls=calls))

    @cached_property
    def bounds_each_call(self) -> bool:
        """Whether a broken call ends at its own end marker, so that its siblings in the wrapper can still be read."""
        calls = self.form.calls
        has_markers = any(call.end and lead_of(template(call.head)) for call in calls)
        return has_markers and (self.form.section or not self.form.closer)

    @cached_property
    def remains(self) -> Choice[Bound]:
        """What may bound the remains of a broken call."""
        openers, closers = self.openers, self.form.closer
        if self.bounds_each_call:
            openers = [head for call in self.form.calls if lead_of(head := template(call.head))]
            closers = tuple(end for call in self.form.calls for end in call.end)
        options: list[tuple[Bound, Pattern]] = [("closer", template(closer)) for closer in closers]
        return Choice([("blank line", ("\n\n",)), *options, *(("opener", opener) for opener in openers)])


class Shape:
    def __init__(self, call: Call, frame: Frame, next_message: Pattern = (), is_repair: bool = False) -> None:
        self.is_repair = is_repair or frame.repair
        self.call, self.frame, self.form = call, frame, frame.form
        self._next_message = next_message  # how one begins, if the call is a message's body
        self.open_ended = bool(next_message)  # the end of the output ends it too
        form = frame.form
        # Whether it is whole only with its wrapper's closer, unless what follows shows that the closer was left out.
        self.needs_closer = bool(form.opener and form.closer) and not (form.section or form.brackets)
        self.has_name_in_head = not call.body.holds_name
        self.is_tagged = isinstance(call.body, (Tagged, Elements))
        self._followers: dict[bool, Choice[Follower]] = {}
        self._sleeps: dict[tuple[bool, bool], NeedData | None] = {}

    def starts(self, head: str) -> list[Pattern]:
        return [(*template(head), *start) for start in body_starts(self.call, self.form)]

    @cached_property
    def tags(self) -> Tags:
        assert isinstance(self.call.body, Tagged)
        return Tags(self.call.body, self.call, self.form, self.frame.think_closers, self.open_ended)

    def followers(self, wrapped: bool) -> Choice[Follower]:
        """What may come after the arguments: the markers that close them, and then another call, the end or prose.

        The group "closed" is after those markers. Each has a group of its own, which is unset if it is missing.
        """
        if wrapped not in self._followers:
            self._followers[wrapped] = Choice(self._next_things(), self._closing(wrapped))
        return self._followers[wrapped]

    def _closing(self, wrapped: bool) -> Pattern:
        call, form = self.call, self.form
        end, closer = any_template(call.end), any_template(form.closer)
        surplus = end
        if wrapped and not form.plain:
            own = (call.body.closer,) if isinstance(call.body, Tagged) else ()
            meaningful = any_template((*own, *self.frame.think_closers, *_QUOTING_CLOSERS)).whole
            stray = [(as_is(f"(?!{meaningful})"), _STRAY_CLOSER)] if form.closer else []
            surplus = one_of(*stray, *([] if self.is_tagged else [(token(r"[}\]]"),)]))
        before_closer = join(repeated("{0,4}?", BLANKS, surplus), maybe(_NOISE) if form.noise else "")
        again = "" if form.plain else repeated("{0,3}", BLANKS, closer)
        return (
            maybe(BLANKS, named("end", end)),
            maybe(BLANKS, maybe(",", BLANKS), named("list", "]" if form.brackets else one_of())),
            one_of(
                (named("junk", before_closer), BLANKS, named("closer", closer), named("again", again)),
                (named("surplus", repeated("{0,4}", BLANKS, surplus)),),
            ),
            named("closed"),
        )

    def _next_things(self) -> Iterator[tuple[Follower, Pattern]]:
        form, frame = self.form, self.frame
        openers: list[Pattern] = [(*opener, BLANKS, *frame.bracket) for opener in frame.openers]
        openers += [frame.bracket] if form.brackets and not form.opener else []
        opener = named("opener", one_of(*openers) if form.where != "alone" else one_of())
        separator = one_of(*((each,) for each in dict.fromkeys([form.separator.strip() or ",", ","])))
        gap: Pattern = (BLANKS, maybe(separator, BLANKS)) if form.separator or form.brackets else (BLANKS,)
        noise = maybe(named("noise", _NOISE), BLANKS) if form.noise else ""
        for shape in frame.shapes:
            starts = shape.starts(shape.call.head)
            if form.brackets and isinstance(shape.call.body, Keywords):  # a sibling that will fail must fail alone
                starts.append((*template(shape.call.head), HERE, "("))
            for start in starts:
                is_marked = bool(lead_of(start)) and form.where != "alone"
                before = maybe(opener) if is_marked or form.separator or form.brackets else opener
                yield Opening(shape), (*gap, named("next"), before, noise, named("start"), *start)
        if form.section and frame.bounds_each_call:
            yield "unreadable call", (BLANKS, anonymous(any_template(call.head for call in form.calls)))
        yield "end", (BLANKS, one_of((END,), self._next_message) if self.open_ended else END)
        yield "prose", ()

    def sleep(self, wrapped: bool, in_reasoning: bool) -> NeedData | None:
        """How to wait for a call that is delivered whole: nothing in it matters before the marker that ends it."""
        if (wrapped, in_reasoning) not in self._sleeps:
            form = self.form
            ends = () if form.plain else form.closer if wrapped and self.needs_closer else self.call.end
            markers = ends + (self.frame.think_closers if in_reasoning else ())
            lengths = [len(each) if template(each) == (each,) else _LONGEST_END for each in markers]
            sleep = NeedData(re.compile(any_template(markers).whole).search, max(lengths)) if ends else None
            self._sleeps[wrapped, in_reasoning] = sleep
        return self._sleeps[wrapped, in_reasoning]

    def has_leftover(self, prose: str) -> bool:
        """Whether the prose after a call holds the end of such a call, with no start of one before it."""
        match = self._leftover.search(prose)
        return match is not None and match.lastindex is not None

    @cached_property
    def _leftover(self) -> re.Pattern[str]:
        call, form = self.call, self.form
        end = any_template(call.end + form.closer)
        if isinstance(call.body, Tagged):
            leftover = join(*template(call.body.closer), BLANKS, end).whole
        elif isinstance(call.body, Elements):
            leftover = join(call.body.prefix, _STRAY_CLOSER, BLANKS, end).whole
        elif form.closer and not form.plain:
            leftover = rf"[\])}}]{BLANKS.whole}{end.whole}"
        else:
            leftover = r'\A[^\s{(\[][^\n{(\[]{0,4096}"[ \t]*\}'
        head = template(call.head)
        starts = anonymous(one_of(*self.frame.openers, *([head] if lead_of(head) else []))).whole
        return re.compile(f"{starts}|({leftover})(?![`'\"])")
