"""A dialect, compiled into what each state looks for. This is done once for the process, and piece by piece.

The label of each option here says what the marker is: an `Opening`, one of the classes below, a `Think` for its opener,
a `Messages` for a header, or the kind of `Marker` to report.
"""

from functools import lru_cache, partial
from typing import Any, Literal

from stages.dialects import AUTO, Dialect, Form, Tagged
from stages.dialects.templates import lead, pieces
from stages.mentions import ELEMENTS
from stages.syntax.choice import Choice
from stages.syntax.forms import Options, Wrapper
from stages.syntax.headers import Messages
from stages.syntax.markers import Markers, ProseMarkers, Source, source
from stages.syntax.patterns import (
    BLANKS,
    END,
    HERE,
    NAME_CHARACTER,
    any_template,
    chars,
    lead_of,
    maybe,
    one_of,
    template,
    token,
)
from stages.syntax.stop_tokens import StopTokens


class Closer:
    """A think closer."""

    def __init__(self, template: str) -> None:
        self.template = template


class Element:
    """A tag that opens or closes a quotation, such as `<pre>`, or a think opener inside prose. It stays text."""

    def __init__(self, name: str, opens: bool) -> None:
        self.name, self.opens = name, opens


class NoCall:
    """A call's first marker with none of its calls after it. An "unreadable" opener has the start of something else."""

    def __init__(self, kind: Literal["unreadable", "opener", "head"], wrapper: Wrapper) -> None:
        self.kind, self.wrapper = kind, wrapper


class Syntax:
    """With `family_known`, the other families' calls are read too, as bare ones."""

    def __init__(self, dialect: Dialect, family_known: bool) -> None:
        self._dialect = dialect
        self.stop_tokens = StopTokens(dialect.stops)
        # The closers that end a think block which the prompt opened.
        self.closers: tuple[str, ...] = tuple(
            {c: None for think in dialect.think if not think.paired for c in think.closer}
        )
        self.drops_space: bool = family_known or any(form.drops_space for form in dialect.forms)  # before some call
        self.is_plain: bool = bool(dialect.forms) and dialect.forms[0].plain  # its own calls have no reserved marker
        self._wrappers = [Wrapper(form, self.closers) for form in dialect.forms]
        if self._wrappers and _is_marked(dialect.forms[0]):
            self._wrappers[0].is_bare = False  # from this family, even an ordinary word is a marker
        if family_known:
            self._add_other_families()
        self._in_prose: list[ProseMarkers | None] = [None, None]
        self._at_outset: list[Markers | None] = [None, None, None]
        self._closer_markers: ProseMarkers | None = None
        self._other_bodies: dict[Wrapper, Choice] = {}

    def in_prose(self, with_calls: bool) -> ProseMarkers:
        markers = self._in_prose[int(with_calls)]
        if markers is None:
            sources = [self._markup(), *(self._calls() if with_calls else [])]
            markers = self._in_prose[int(with_calls)] = ProseMarkers(sources, self.stop_tokens.tokens)
        return markers

    def at_outset(self, of_answer: bool, with_calls: bool) -> Markers:
        """What may open reasoning or the answer, besides what may stand anywhere in it."""
        which = 1 + int(with_calls) if of_answer else 0
        markers = self._at_outset[which]
        if markers is None:
            markers = self._at_outset[which] = Markers(self._outsets()[: which + 1] + self._first_calls(which == 2))
        return markers

    def closer_markers(self) -> ProseMarkers:
        if self._closer_markers is None:
            self._closer_markers = ProseMarkers([source([(Closer(each), template(each)) for each in self.closers])])
        return self._closer_markers

    def other_bodies(self, wrapper: Wrapper) -> Choice:
        """A wrapper around the tagged calls that need none of their own."""
        if wrapper not in self._other_bodies:
            calls = [call for form in AUTO.forms if form.optional or not form.opener for call in form.calls]
            tagged = {call: None for call in calls if isinstance(call.body, Tagged)}
            self._other_bodies[wrapper] = Choice(wrapper.around(tagged))
        return self._other_bodies[wrapper]

    def _add_other_families(self) -> None:
        own = {lead for wrapper in self._wrappers if not wrapper.form.plain for lead in wrapper.leads()}
        for form in AUTO.forms:
            if form not in self._dialect.forms:
                wrapper = Wrapper(form, self.closers)
                wrapper.is_bare = form.plain or own.isdisjoint(wrapper.leads())
                self._wrappers.append(wrapper)

    def _markup(self) -> Source:
        dialect = self._dialect
        closers = {closer: None for think in dialect.think for closer in think.closer}
        options: Options = [(Closer(closer), template(closer)) for closer in closers]
        options += [("discard", template(marker)) for marker in dialect.discard]
        following = (HERE, one_of((token("."),), (END,)))
        openers = [think.opener for think in dialect.think if think.opener[0] in "<[◁"]
        options += [(Element("think", True), (*template(opener), *following)) for opener in openers]
        for name in ELEMENTS:
            options.append((Element(name, True), (f"<{name}", maybe(" ", chars("[^<>\n]", 64)), ">", *following)))
            options.append((Element(name, False), (f"</{name}>",)))
        return source(options)

    def _calls(self) -> list[Source]:
        """Calls come first. Then, for each reserved marker, what it is when none of its calls follows."""
        wrappers = [each for each in self._wrappers if each.form.where == "anywhere"]
        # A form that has no opener comes before one that would read the same text as a call whose opener is missing.
        wrappers.sort(key=lambda each: (each.is_bare and not each.form.plain, bool(each.openers) or each.form.plain))
        reserved = [each for each in wrappers if not (each.form.plain or each.is_bare)]
        one_each = list({each.form.opener: each for each in reversed(reserved) if each.openers}.values())
        sources = [source([("result", template(each)) for each in self._dialect.results])]
        sources += [(each.leads(), each.listed) for each in one_each]
        sources += [(each.leads(), each.openings) for each in wrappers]
        sources += [(each.leads(), each.repairs) for each in one_each]
        for make in (_empty, _unreadable, _lone):
            sources += [(each.leads(), partial(make, each)) for each in reserved]
        return sources + [source(_inner_markers(each)) for each in reserved if not each.form.closer]

    def _outsets(self) -> list[Source]:
        """What may open any part, and what may open only the answer."""
        dialect = self._dialect
        families = [Messages(headers, self.stop_tokens.tokens) for headers in dialect.headers]
        parts: Options = [(each, start) for each in families for start in each.first_headers()]
        parts += [(think, template(think.opener)) for think in dialect.think]
        answer: list[tuple[Any, str]] = [("discard", marker) for marker in (*dialect.preface, *dialect.discard)]
        answer += [(Closer(each), each) for each in self.closers]
        return [source(parts), source([(label, template(marker)) for label, marker in answer])]

    def _first_calls(self, wanted: bool) -> list[Source]:
        return [(each.leads(), each.openings) for each in self._wrappers if wanted and each.form.where != "anywhere"]


def _is_marked(form: Form) -> bool:
    """Whether a form's calls start with more than JSON or Python would."""
    first = form.opener[0] if form.opener else "" if form.brackets else form.calls[0].head
    return lead(first)[:1] not in ("", "{", "[", "`")


def _empty(wrapper: Wrapper) -> Options:
    closer = any_template(wrapper.form.closer)
    inside = ("[", BLANKS, "]", maybe(BLANKS, closer)) if wrapper.form.brackets else (closer,)
    doubled = [("empty", (*opener, HERE, BLANKS, *opener)) for opener in wrapper.openers]
    return [*[("empty", (*opener, BLANKS, *inside)) for opener in wrapper.openers], *doubled]


def _unreadable(wrapper: Wrapper) -> Options:
    start = one_of((token(r"[<{\[\]]"),), (chars(NAME_CHARACTER), token(r"[({\[]")))
    return [(NoCall("unreadable", wrapper), (*opener, HERE, BLANKS, start)) for opener in wrapper.openers]


def _inner_markers(wrapper: Wrapper) -> Options:
    """With no closer, only a marker between the name and the body can show that an opener was damaged."""
    lasts = {pieces(call.head)[-1].text for call in wrapper.form.calls if call.head and not lead(call.head)}
    return [(NoCall("unreadable", wrapper), (last, HERE, "{")) for last in sorted(lasts) if last[0] in "<["]


def _lone(wrapper: Wrapper) -> Options:
    options: Options = [(NoCall("opener", wrapper), opener) for opener in wrapper.openers]
    return options + [(NoCall("head", wrapper), (lead_of(head),)) for head in wrapper.heads if wrapper.takes_unwrapped]


@lru_cache(maxsize=128)
def syntax_of(dialect: Dialect, family_known: bool) -> Syntax:
    return Syntax(dialect, family_known)
