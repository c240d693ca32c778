"""The scanner: syntax. It cuts the output into spans, the same ones however the deltas were cut.

An output is a lead (blanks, then perhaps a think opener), reasoning up to the first unquoted think closer, and the
answer. `stages.reading` has the readers for each. The scanner holds only text that may still be something else: part of
a marker, a value that is not live, a call that would be text if it failed, and with `start="unknown"` all that comes
before the first think marker.
"""

from collections.abc import Sequence
from io import StringIO
from typing import Any

from stages.events import ContentDelta, ReasoningDelta
from stages.options import Options
from stages.protocol import NOTHING_TO_SKIP
from stages.reading.choice import Choice
from stages.reading.cursor import Cursor, Reader
from stages.reading.messages import read_messages
from stages.reading.prose import Prose
from stages.reading.syntax import HeaderSyntax, Syntax, syntax_of
from stages.spans import Finish, Mark

_ROOM = 512  # how long the cursor's window may grow before the reader is woken to slide it
_SLIDE_AT = 320  # and how long before it is slid when the reader is awake anyway
_LONGEST_MARKER = 48  # a longer one that ends a doze is seen when the window slides
_LONG_LOOKAHEAD = 4096  # only blanks can make a reader look so far ahead
_NOTHING: Choice[None] = Choice(())


class Scanner:
    __slots__ = ("_blanks", "_cursor", "_options", "_reader", "_room", "skips")

    def __init__(self, options: Options) -> None:
        syntax = syntax_of(options.dialect)
        self.skips = NOTHING_TO_SKIP
        self._cursor = Cursor(syntax.stop_tokens, options.limits.held)
        self._options = options
        self._reader: Reader[Any] | None = _read_lead(self._cursor, options, syntax)
        self._room = _ROOM if options.limits.held >= _ROOM else 0
        self._blanks: StringIO | None = None

    def feed(self, item: Any) -> Sequence[Any]:
        if type(item) is not str or not item:
            return self._other(item)
        cursor = self._cursor
        text = cursor.text
        seen = len(text)
        if seen + len(item) < self._room:
            text += item
            if (alarm := cursor.alarm) is not None:
                emit = cursor.emit
                if (found := alarm(text, seen)) is None:
                    cursor.text = text
                    return () if emit is None else (emit(item),)
                if emit is not None and found.start() == len(text) - 1:
                    cursor.pause_at_last(text)
                    return (emit(item[:-1]),) if len(item) > 1 else ()
            elif (dozing := cursor.dozing) is not None:
                seen -= _LONGEST_MARKER
                if cursor.knock not in item or dozing(text, seen if seen > cursor.pos else cursor.pos) is None:
                    cursor.text = text
                    return ()
            elif (undecided := cursor.undecided) is not None:
                if undecided(text, cursor.pos) and not (cursor.wall and cursor.wall.find_whole(text, cursor.pos)):
                    cursor.text = text
                    return ()
            elif (alarm := cursor.paused) is not None and cursor.emit is not None and alarm(text, cursor.pos) is None:
                cursor.text, cursor.alarm, cursor.paused = text, alarm, None
                return (cursor.emit(text[cursor.pos :]),)
        return self._wake(item, None)

    def _other(self, item: Any) -> Sequence[Any]:
        if isinstance(item, str):
            return self.feed(str.__str__(item)) if item else ()
        if not isinstance(item, Finish):
            return (item,)
        spans = self._wake(item.text, item.reason)
        return (*spans, Finish(item.reason, "", item.stated))

    def _wake(self, delta: str, finish: str | None) -> Sequence[Any]:
        cursor = self._cursor
        if cursor.alarm is None and len(cursor.text) - cursor.pos > _LONG_LOOKAHEAD:
            # More blanks decide nothing, so they need not make the reader look at the others again.
            blanks = self._blanks = self._blanks or StringIO(newline="")
            blanks.write(delta)
            if finish is None and delta.isspace() and len(cursor.text) - cursor.pos + blanks.tell() <= cursor.limit:
                return ()
            delta, self._blanks = blanks.getvalue(), None
        cursor.push(delta, finish)
        while self._reader is not None:
            try:
                next(self._reader)
                break
            except StopIteration as done:
                self._reader = done.value or (cursor.walled and _leave_reasoning(cursor, self._options))
        if cursor.anchor is not None:
            cursor.check_size()
        if finish is not None and cursor.pos < len(cursor.text):
            cursor.pos = len(cursor.text)
            cursor.out.append(Mark(cursor.take(), "dropped"))  # a stop token
        elif cursor.pos > _SLIDE_AT:
            cursor.slide()
        spans = tuple(cursor.out)
        cursor.out.clear()
        return spans


def _read_lead(cursor: Cursor, options: Options, syntax: Syntax) -> Reader[Reader[Any]]:
    """Find where the output starts. Like `_leave_reasoning`, it returns the reader of what comes next."""
    wall = syntax.any_think_closer if options.start == "reasoning" else None
    if cursor.may_be(syntax.lead) and (hit := (yield from cursor.peek(syntax.lead))):
        if isinstance(hit[0], HeaderSyntax):
            return read_messages(cursor, options, hit[0], reasoning_ended=False)
        wall, cursor.pos = hit[0], hit[1].end()
        cursor.out.append(Mark(cursor.take(), "dropped"))
    elif options.start == "unknown":
        start = cursor.hold()
        cursor.set_wall(syntax.any_think_marker)
        yield from cursor.until(_NOTHING)
        wall = syntax.any_think_closer if cursor.walled and cursor.walled[0] else None
        cursor.rewind(start)
        cursor.release()
        cursor.set_wall(None)
    if wall is None:
        return (yield from _start_answer(cursor, options, syntax))
    cursor.set_wall(wall)
    return Prose(cursor, options, syntax, ReasoningDelta).read()


def _leave_reasoning(cursor: Cursor, options: Options) -> Reader[Reader[Any]]:
    assert cursor.walled is not None
    cursor.pos += cursor.walled[1]
    cursor.set_wall(None)
    return (yield from _start_answer(cursor, options, syntax_of(options.dialect)))


def _start_answer(cursor: Cursor, options: Options, syntax: Syntax) -> Reader[Reader[Any]]:
    cursor.out.append(Mark(cursor.take(), "reasoning_ended"))
    headers = syntax.headers
    if headers is not None and cursor.may_be(headers.first) and (yield from cursor.peek(headers.first)):
        return read_messages(cursor, options, headers, reasoning_ended=True)
    answer = Prose(cursor, options, syntax, ContentDelta)
    if options.tools:
        yield from answer.read_first(syntax.first)
    return answer.read()
