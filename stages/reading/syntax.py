"""A dialect, turned into the choices that readers make. This is done once for the process."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal, TypeAlias

from attrs import frozen

from stages.dialects import Call, Dialect, Form, Headers, JsonObject
from stages.reading.choice import Choice, Option
from stages.reading.cursor import Reader
from stages.reading.patterns import (
    BLANKS,
    END,
    HERE,
    NAME_CHARACTER,
    STRAY_CLOSER,
    Pattern,
    ahead,
    anonymous,
    any_template,
    assertion,
    char,
    maybe,
    named,
    one_of,
    run,
    template,
)
from stages.reading.stop_tokens import StopTokens

if TYPE_CHECKING:
    from stages.reading.block import Block

_NOT_AFTER_WORD = assertion("(?<![0-9A-Za-z_].)")  # lets the search itself pass over a subscript


class Shape:
    """One of a form's calls."""

    def __init__(self, call: Call, form: Form) -> None:
        self.call, self.form = call, form
        self.end = Choice(Option(None, BLANKS, *template(end)) for end in call.end) if call.end else None
        self.waits_for_closer = bool(form.opener and form.closer) and not (form.section or form.brackets)
        # What a call is delivered on, with its wrapper and without.
        self.last_marker = {
            wrapped: Choice(Option(None, *template(marker)) for marker in markers)
            for wrapped, markers in ((True, form.closer if self.waits_for_closer else call.end), (False, call.end))
        }

    @cached_property
    def read_body(self) -> "Callable[[Block], Reader[None]]":
        return self.call.body.reader(self.call, self.form)

    def openings(self, head: str) -> Iterator[Pattern]:
        """The head, and enough of the body to show that a call has begun. `HERE` is where the body starts."""
        for start in self.call.body.starts(self.call, self.form):
            yield (*template(head), HERE, BLANKS, *start) if head else start


@frozen(eq=False)
class Opening:
    """The start of a call, or with no `shape` a wrapper that holds something else."""

    frame: "Frame"
    shape: Shape | None
    wrapped: bool = True
    damaged: bool = False
    noisy: bool = False


Follower: TypeAlias = Opening | Literal["closer", "surplus", "noise", "end"]
Meaning: TypeAlias = Opening | Literal["empty", "opener", "head", "think closer", "discard"]


class Frame:
    """A form."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.shapes = [Shape(call, form) for call in form.calls]
        self.openers = [template(opener) for opener in form.opener]
        self.heads = [head for call in form.calls if (head := template(call.head)) and isinstance(head[0], str)]
        self._noise = run("[^<]", yields=True)

    def openings(self) -> Iterator[Option[Meaning]]:
        form = self.form
        bracket: Pattern = ("[", BLANKS) if form.brackets else ()
        for shape in self.shapes:
            for opener in self.openers:
                for head in (shape.call.head, *shape.call.damaged):
                    tag = Opening(self, shape, damaged=head != shape.call.head)
                    for opening in shape.openings(head):
                        body = () if head else (HERE,)
                        yield Option(tag, *opener, BLANKS, *bracket, *body, *opening, fickle=form.plain)
            if form.optional or not form.opener:
                for opening in shape.openings(shape.call.head):
                    lead, *rest = bracket + ((HERE,) if bracket and not shape.call.head else ()) + opening
                    placed = _NOT_AFTER_WORD if form.plain and lead in ("[", "{") else ""
                    yield Option(Opening(self, shape, wrapped=False), lead, placed, *rest, fickle=True)
        for opener in self.openers if form.noise else ():
            for shape in self.shapes:
                for opening in shape.openings(shape.call.head):
                    yield Option(Opening(self, shape, noisy=True), *opener, self._noise, *opening)

    @cached_property
    def followers(self) -> Choice[Follower]:
        """What may come after a call."""
        form = self.form
        closer = (maybe(",", BLANKS), "]") if form.brackets else (any_template(form.closer),)
        options: list[Option[Follower]] = [Option("closer", BLANKS, *closer)]
        separator = "," if form.brackets else form.separator
        for shape in self.shapes if form.where != "alone" else ():
            head = shape.call.head
            if separator or not head.startswith("{"):
                gap = (BLANKS, separator if head or form.brackets else separator and maybe(separator), BLANKS)
                for opening in shape.openings(head):
                    body = () if head else (HERE,)
                    options.append(Option(Opening(self, shape), *gap, *body, *opening, fickle=form.plain))
        if form.opener and form.closer and not form.plain:
            options.append(Option("surplus", BLANKS, one_of((STRAY_CLOSER,), ("}", BLANKS, ahead(*closer)))))
        if form.noise:
            options.append(Option("noise", self._noise, ahead(one_of(closer, *self.heads)), fickle=True))
        return Choice([*options, Option("end", BLANKS, END)])

    @cached_property
    def second_closer(self) -> Choice[None]:
        """A closer after the wrapper's own. It waits through another such call's opening, to spare two wakings."""
        closer, usual = named("closer", any_template(self.form.closer)), anonymous(*next(self.openings()).pattern)
        return Choice([Option(None, BLANKS, one_of((closer,), (usual,)) if self.form.opener else closer)])

    @cached_property
    def recovery(self) -> Choice[Literal["past", "before"]]:
        """Where the remains of a broken call stop."""
        closers = self.form.closer or [end for call in self.form.calls for end in call.end]
        starts = self.openers + (self.heads if self.form.section else [])
        options: list[Option[Literal["past", "before"]]] = [Option("past", *template(each)) for each in closers]
        return Choice(options + [Option("before", *start) for start in starts])


class HeaderSyntax:
    """The headers of an output that is made of messages."""

    def __init__(self, headers: Headers) -> None:
        self.declared = headers
        self.frame = Frame(Form(opener=headers.message, calls=[Call(head="{name}", body=JsonObject())]))
        addressed = (headers.recipient, run(NAME_CHARACTER), BLANKS, headers.channel)
        starts = one_of((headers.channel,), (headers.start + headers.role,), addressed)
        self.first = Choice([Option(None, BLANKS, ahead(starts))])
        self.header_end = Choice([Option(True, headers.message), *(Option(False, end) for end in headers.end)])
        follower = ahead(one_of((headers.start,), (headers.channel,), (END,)))
        self.body_end = Choice(Option(None, end, BLANKS, follower) for end in headers.end)
        self.channel = re.compile(rf"{re.escape(headers.channel)}\s*(\w+)")
        self.recipient = re.compile(rf"{re.escape(headers.recipient)}([^\s<]+)")


class Syntax:
    def __init__(self, dialect: Dialect) -> None:
        self.stop_tokens = StopTokens(dialect.stops)
        self.headers = HeaderSyntax(dialect.headers) if dialect.headers else None
        self.drops_space = any(form.drops_space for form in dialect.forms)

        closers = list(dict.fromkeys(closer for think in dialect.think for closer in think.closer))
        self.any_think_closer = _wall(closers)
        self.any_think_marker = Choice(
            [*self.any_think_closer.options, *(Option(False, *template(think.opener)) for think in dialect.think)]
        )
        leads: list[Option[Choice[bool] | HeaderSyntax]] = [
            Option(_wall(list(think.closer)), BLANKS, *template(think.opener)) for think in dialect.think
        ]
        if self.headers:
            leads.insert(0, Option(self.headers, *self.headers.first.options[0].pattern))
        self.lead = Choice(leads)

        frames = [Frame(form) for form in dialect.forms]
        first = [frame for frame in frames if frame.form.where != "anywhere"]
        self.first = Choice(option for frame in first for option in frame.openings())
        calls = list(_call_options([frame for frame in frames if frame.form.where == "anywhere"]))
        markup: list[Option[Meaning]] = [Option("discard", *template(marker)) for marker in dialect.discard]
        line_end = ahead(maybe(run("[ \t\r]", 8)), one_of(("\n",), (END,)))
        markup += [Option("think closer", *template(closer), line_end) for closer in closers]
        self.prose = Choice(markup + calls)
        self.prose_without_calls = Choice(markup)


def _wall(closers: list[str]) -> Choice[bool]:
    return Choice(Option(True, *template(closer)) for closer in closers)


def _call_options(frames: list[Frame]) -> Iterator[Option[Meaning]]:
    """Calls first. Then, for each reserved marker, what it is when no call follows."""
    # A form that has no opener comes before one that would read the same text as a call whose opener is missing.
    for frame in sorted(frames, key=lambda frame: bool(frame.openers) or frame.form.plain):
        yield from frame.openings()
    reserved = [frame for frame in frames if not frame.form.plain]
    wrappers = [(frame, opener) for frame in reserved for opener in frame.openers]
    for frame, opener in wrappers:
        closer = any_template(frame.form.closer)
        inside = ("[", BLANKS, "]", maybe(BLANKS, closer)) if frame.form.brackets else (closer,)
        if frame.form.closer or frame.form.brackets:
            yield Option("empty", *opener, BLANKS, *inside)
    for frame, opener in wrappers:
        yield Option(Opening(frame, None), *opener, HERE, BLANKS, char("[<{[]"))
    for opener in dict.fromkeys(opener for _, opener in wrappers):
        yield Option("opener", *opener)
    bare = [frame for frame in reserved if frame.form.optional or not frame.openers]
    for lead in dict.fromkeys(head[0] for frame in bare for head in frame.heads):
        yield Option("head", lead)


@lru_cache(maxsize=128)
def syntax_of(dialect: Dialect) -> Syntax:
    return Syntax(dialect)
