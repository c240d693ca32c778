"""Arguments as tags around raw text, where the hard part is telling the end of a value from its data.

A closer ends a value only if another key or the call's end follows it. A whole call inside a value is data, so its
closers are counted off. Where a closer is missing or garbled, more is asked of what follows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

from attrs import field, frozen

from stages.bodies.base import Body, unquote
from stages.reading.choice import Choice, Match, Option
from stages.reading.cursor import Reader
from stages.reading.patterns import (
    BLANKS,
    END,
    HERE,
    STRAY_CLOSER,
    Pattern,
    ahead,
    anonymous,
    any_template,
    assertion,
    holding,
    join,
    many,
    maybe,
    named,
    one_of,
    run,
    template,
)
from stages.spans import Notation

if TYPE_CHECKING:
    from stages.dialects.declaration import Call, Form
    from stages.reading.block import Block


@frozen
class Stop:
    """Something in a value that may end it."""

    then: Literal["key", "end", "call", "empty call"]  # what it leads to
    closer: Literal["whole", "garbled", "missing"] = "whole"
    place: Literal["anywhere", "edge", "line"] = "anywhere"  # "edge" is a line's start if the value began on a new line
    final: bool = False  # it counts on the output ending here


Stops: TypeAlias = Choice[Stop]


@frozen(kw_only=True)
class Tagged(Body):
    """Each argument is a `key` marker, the value as raw text, and a `closer`.

    Values are typed by the tool's schema. If `key` holds a `{type}`, they are strings where that is `string_type`,
    and otherwise JSON.
    """

    ends_itself: ClassVar[bool] = False

    key: str = field(validator=holding("key", "type", "_"))
    closer: str = field(validator=holding())
    padded: bool = False  # one newline on each side of a value is markup
    repairs: bool = False  # a closer may be doubled, misspelt, or missing before a key that starts a line
    string_type: str = "string"
    key_of: Callable[[str], str] = str

    def __attrs_post_init__(self) -> None:
        if "{key}" not in self.key:
            raise ValueError(f"key={self.key!r} must hold {{key}}")

    def starts(self, call: Call, form: Form) -> list[Pattern]:
        return [(one_of(template(self.key)[:1], (any_template(call.end + form.closer),)),)]

    def reader(self, call: Call, form: Form) -> Callable[[Block], Reader[None]]:
        padding = (maybe(named("newline", one_of(("\n",), ("\r\n",)))),) if self.padded else ()
        key = (*template(self.key), *padding)
        first = Choice([Option(True, BLANKS, *key), Option(False, BLANKS, any_template(call.end + form.closer))])
        stops = Choice(self._stops(call, form, key))
        return lambda block: _Arguments(self, block).read(first, stops)

    def _stops(self, call: Call, form: Form, key: Pattern) -> list[Option[Stop]]:
        end, wrapper_end = any_template(call.end), any_template(form.closer)
        either_end = any_template(call.end + form.closer)
        head = template(call.head)
        heads = [head] if isinstance(head[0], str) else [(*template(each), BLANKS, *head) for each in form.opener]
        another = ahead(maybe(any_template(form.opener), BLANKS), one_of(*heads), BLANKS, one_of(key, (either_end,)))
        surplus = (assertion(f"(?!{join(*template(self.closer)).whole})"), STRAY_CLOSER, BLANKS)
        after_end = one_of((ahead(many(*surplus, most=4), wrapper_end),), (another,))
        certain = one_of((end, BLANKS, one_of((after_end,), (END,))), (wrapper_end,))

        closer = template(self.closer)
        closers = (*closer, named("doubled", many(BLANKS, *closer, most=3))) if self.repairs else closer
        options = [
            Option(Stop("key"), *closers, BLANKS, *key),
            Option(Stop("end", place="edge"), *closers, HERE, BLANKS, one_of((either_end,), (another,))),
            Option(Stop("end"), *closers, HERE, BLANKS, certain),
        ]
        if self.repairs:
            garbled = (*template(self.closer[:-1]), run(r"[^<>\s]", 8, yields=True), self.closer[-1])
            options += [
                Option(Stop("key", "garbled"), *garbled, BLANKS, *key),
                Option(Stop("end", "garbled"), *garbled, HERE, BLANKS, certain),
                Option(Stop("key", "missing", "line"), *key),
            ]
        for marker in map(template, call.end):
            options += [
                Option(Stop("end", "missing", "line"), *marker, BLANKS, after_end),
                Option(Stop("end", "missing", "line", final=True), *marker, BLANKS, END),
                Option(Stop("end", "missing", "edge", final=True), *marker, BLANKS, wrapper_end, BLANKS, END),
            ]
        for marker in map(template, () if call.end else form.closer):
            options += [
                Option(Stop("end", "missing"), *marker, BLANKS, another),
                Option(Stop("end", "missing", final=True), *marker, BLANKS, END),
            ]
        for lead, *rest in heads:
            options += [
                Option(Stop("empty call"), lead, anonymous(*rest), BLANKS, either_end),
                Option(Stop("call"), lead, anonymous(*rest), BLANKS, *key),
            ]
        return options


class _Arguments:
    """The state of reading one call's arguments."""

    def __init__(self, body: Tagged, block: Block) -> None:
        self.body, self.block, self.cursor = body, block, block.cursor
        self.keys: set[str] = set()
        self.newline: str | None = None  # the padding before this value
        self.depth = 0  # of calls inside it
        self.inline = False  # the innermost of those opened within one line, so the line's end ends it

    def read(self, first: Choice[bool], stops: Stops) -> Reader[None]:
        body, block, cursor = self.body, self.block, self.cursor
        while (opening := cursor.decide(first)) is True:
            yield
        if opening is False:
            raise block.broken(cursor.unfinished(first))
        more, match = opening
        is_typed = "{type}" in body.key
        while more:
            notation: Notation = "text" if not is_typed else "string" if match["type"] == body.string_type else "json"
            self.newline = match["newline"] if body.padded else None
            self.keys.add(key := self._key(match))
            cursor.pos = match.end()
            start = block.key(key, notation)

            while (hit := cursor.search(stops, block.pieces, self._accepts)) is True or (hit and self._is_data(*hit)):
                if hit is True:
                    yield
            if hit is False:
                raise block.broken(True)
            stop, match = hit
            text, missing = cursor.since(start), stop.closer == "missing"
            if (body.padded or missing) and text.endswith("\n"):
                text = text[: -2 if self.newline == "\r\n" and text.endswith("\r\n") else -1]
            block.value(key, notation, start, text)
            if stop.closer != "whole" or (body.repairs and match["doubled"]):
                block.note("missing_closer" if missing else "damaged_markup", cursor.offset, match[0])
            more = stop.then == "key"
            if not (more or missing):
                cursor.pos = match.start("here")

    def _key(self, match: Match) -> str:
        key = self.body.key_of(match["key"])
        if key.isidentifier() or key in self.block.options.tools.schema(self.block.name).keys:
            return key
        return unquote(key)

    def _at_line_start(self) -> bool:
        return self.cursor.text[self.cursor.pos - 1] == "\n"

    def _accepts(self, stop: Stop, match: Match, whole: bool) -> bool:
        if stop.final and self.cursor.cut:
            return False
        if not self._at_line_start():
            at_edge = not self.newline or (self.depth > 0 and stop.closer == "whole")
            if stop.place == "line" or (stop.place == "edge" and not at_edge):
                return False
            if "doubled" in match.re.groupindex and match["doubled"]:
                return False
        if stop.then == "key" and stop.closer != "whole":
            key, declared = self._key(match), self.block.options.tools.schema(self.block.name).keys
            return key not in self.keys and (key in declared or not declared)
        return True

    def _is_data(self, stop: Stop, match: Match) -> bool:
        """Whether this belongs to a call inside the value. If so, move past it."""
        if stop.then == "call":
            self.inline = not self.depth and bool(self.newline) and "\n" not in match[0]
            self.depth += 1
        elif stop.then != "empty call":
            if not self.depth or (self.inline and self._at_line_start()):
                self.depth = 0
                return False
            self.depth -= stop.then == "end"
        self.cursor.pos = match.end()
        return True
