"""The scanner: syntax. It cuts the output into spans, the same ones however the deltas were cut.

An output is a lead (blanks, then perhaps a think opener), reasoning up to the first unquoted think closer, and the
answer. `stages.reading` has the readers for each. The scanner holds only text that may still be something else: part of
a marker, a value that is not live, a call that would be text if it failed, and with `start="unknown"` all that comes
before the first think marker.
"""

from collections.abc import Sequence
from typing import Any

from stages.errors import LimitError
from stages.events import ContentDelta, ReasoningDelta
from stages.options import Options
from stages.protocol import NOTHING_TO_SKIP
from stages.reading.choice import Choice
from stages.reading.cursor import SLIDE_AT, Cursor, Reader
from stages.reading.messages import read_messages
from stages.reading.prose import Prose
from stages.reading.syntax import Syntax, syntax_of
from stages.spans import Finish, Mark

_ROOM = 400  # how long the cursor's window may grow before the reader is woken to slide it
_LONGEST_MARKER = 48  # a longer one that ends a doze is seen when the window slides
_LONG_LOOKAHEAD = 4096  # only blanks can make a reader look so far ahead
_NOTHING: Choice[None] = Choice(())


class Scanner:
    __slots__ = ("_blanks", "_cursor", "_reader", "_room", "skips")

    def __init__(self, options: Options) -> None:
        syntax = syntax_of(options.dialect)
        self.skips = NOTHING_TO_SKIP
        self._cursor = Cursor(syntax.stop_tokens, options.limits.held)
        self._reader = _read(self._cursor, options, syntax)
        self._room = min(_ROOM, options.limits.held)
        self._blanks: tuple[()] | list[str] = ()

    def feed(self, item: Any) -> Sequence[Any]:
        if type(item) is not str or not item:
            return self._other(item)
        cursor = self._cursor
        text = cursor.text
        seen = len(text)
        if seen + len(item) < self._room:
            text += item
            if (alarm := cursor.alarm) is not None:
                if alarm(text, seen) is None:
                    cursor.text = text
                    emit = cursor.emit
                    return () if emit is None else (emit(item),)
            elif (dozing := cursor.dozing) is not None:
                seen -= _LONGEST_MARKER
                if dozing(text, seen if seen > cursor.pos else cursor.pos) is None:
                    cursor.text = text
                    return ()
            elif (undecided := cursor.undecided) is not None and undecided(text, cursor.pos):
                cursor.text = text
                return ()
        return self._wake(item, None)

    def _other(self, item: Any) -> Sequence[Any]:
        if isinstance(item, str):
            return self.feed(str.__str__(item)) if item else ()
        if not isinstance(item, Finish):
            return (item,)
        spans = self._wake(item.text, item.reason)
        return (*spans, Finish(item.reason))

    def _wake(self, delta: str, finish: str | None) -> Sequence[Any]:
        cursor = self._cursor
        if cursor.alarm is None and len(cursor.text) - cursor.pos > _LONG_LOOKAHEAD:
            # More blanks decide nothing, so they need not make the reader look at the others again.
            self._blanks = self._blanks or []
            self._blanks.append(delta)
            if len(cursor.text) - cursor.pos + len(self._blanks) > cursor.limit + _LONG_LOOKAHEAD:
                raise LimitError("held", cursor.limit)
            if finish is None and delta.isspace():
                return ()
            delta, self._blanks = "".join(self._blanks), ()
        cursor.push(delta, finish)
        next(self._reader, None)
        if cursor.anchor is not None:
            cursor.check_size()
        if cursor.pos > SLIDE_AT:
            cursor.slide()
        spans = tuple(cursor.out)
        cursor.out.clear()
        return spans


def _read(cursor: Cursor, options: Options, syntax: Syntax) -> Reader[None]:
    wall, has_headers = yield from _read_lead(cursor, options, syntax)
    if wall is not None:
        cursor.set_wall(wall)
        yield from Prose(cursor, options, syntax, ReasoningDelta).read()
        if cursor.walled is not None:
            cursor.pos += cursor.walled[1]
            cursor.set_wall(None)
            cursor.out.append(Mark(cursor.take(), "reasoning_ended"))
            has_headers = syntax.headers is not None and bool((yield from cursor.peek(syntax.headers.first)))
    elif not has_headers:
        cursor.out.append(Mark("", "reasoning_ended"))

    if has_headers and syntax.headers is not None:
        yield from read_messages(cursor, options, syntax.headers, reasoning_ended=wall is not None)
    elif cursor.wall is None:
        answer = Prose(cursor, options, syntax, ContentDelta)
        if options.tools:
            yield from answer.read_first(syntax.first)
        yield from answer.read()
    cursor.pos = len(cursor.text)
    if stop_token := cursor.take():
        cursor.out.append(Mark(stop_token, "dropped"))


def _read_lead(cursor: Cursor, options: Options, syntax: Syntax) -> Reader[tuple[Choice[bool] | None, bool]]:
    """The closers of the reasoning that the output starts in, if it does, and whether it starts with a header."""
    if cursor.may_be(syntax.lead) and (hit := (yield from cursor.peek(syntax.lead))):
        if hit[0] is None:
            return None, True
        cursor.pos = hit[1].end()
        cursor.out.append(Mark(cursor.take(), "dropped"))
        return hit[0], False
    in_reasoning = options.start == "reasoning"
    if options.start == "unknown":
        start = cursor.hold()
        cursor.set_wall(syntax.any_think_marker)
        yield from cursor.until(_NOTHING)
        in_reasoning = cursor.walled is not None and cursor.walled[0]
        cursor.rewind(start)
        cursor.release()
        cursor.set_wall(None)
    return syntax.any_think_closer if in_reasoning else None, False
