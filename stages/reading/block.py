"""Reads one wrapper and the calls in it, and decides what a call that fails turns into.

Spans wait here while a failure would make them text again. Once a call's markers and name leave no doubt, they go
straight out, and a failure is a broken call.
"""

import re
from collections.abc import Callable
from typing import Any, Literal

from stages.bodies.base import Broken, unquote
from stages.events import Note, NoteKind
from stages.options import Options
from stages.reading.choice import Match
from stages.reading.cursor import Cursor, Reader
from stages.reading.patterns import NAME_CHARACTER
from stages.reading.syntax import Follower, Opening, Shape
from stages.spans import Argument, CallBroken, CallClosed, CallOpened, CallSpan, Key, Markup, Notation, Piece
from stages.tools import Tools

_NAME = re.compile(rf"(?=.*[^\W\d]){NAME_CHARACTER}+")


def name_in(opening: Opening, match: Match, tools: Tools) -> str | None:
    """The tool that an opening names, if its name comes that early."""
    groups = match.re.groupindex
    if "name" not in groups and "id" not in groups:
        return None
    name = opening.frame.form.name_of(match["name" if "name" in groups else "id"])
    return name if name.isidentifier() or name in tools else unquote(name)


def accepts(opening: Opening, match: Match, whole: bool, tools: Tools, must_be_offered: bool) -> bool:
    """Whether the name in an opening, or as much of it as there is, could be a tool's."""
    if not whole:
        if match.lastindex is None or opening.frame.form.name_of is not str:
            return True
        so_far = match[match.lastindex]
        return tools.offers_starting((so_far, so_far.strip("\"' ")))
    name = name_in(opening, match, tools)
    return name is None or tools.offers(name) or (not must_be_offered and _NAME.fullmatch(name) is not None)


class Block:
    """Body readers move the `cursor`, and report through `open`, `key`, `value` and `note`."""

    def __init__(
        self,
        cursor: Cursor,
        options: Options,
        opening: Opening,
        inside: Literal["answer", "reasoning", "code"],
        mentioned: bool,
        start: int,
    ) -> None:
        self.cursor, self.options = cursor, options
        self.shape = opening.shape
        self.frame, self.form, self.wrapped = opening.frame, opening.frame.form, opening.wrapped
        self.inside = inside
        self.mentioned = mentioned  # it stands in mid-sentence, as a mention would
        self.start = self.begin = start  # the cursor's anchor; `begin` moves past each call that has gone out
        self.waiting: list[CallSpan] = []
        self.spans: list[Any] = self.waiting
        self.first_span = 0  # where in `waiting` the call that is being read starts
        self.name: str | None = None
        self.id: str | None = None
        self.pieces: Callable[[str], Piece] | None = None  # set while the call is live

    @property
    def certain(self) -> bool:
        """Whether part of the call has gone out."""
        return self.spans is not self.waiting

    def read(self, opening: Opening, match: Match) -> Reader[None]:
        """Raises `Broken`, after which the caller calls `give_back` or `give_up`."""
        cursor, form = self.cursor, self.form
        if form.opener and not self.wrapped:
            self.note("missing_opener", self.start, match[0])
        while True:
            shape = self._head(opening, match)
            yield from shape.read_body(self)
            ended = shape.end is None
            if shape.end is not None and (end := (yield from cursor.peek(shape.end))):
                cursor.pos, ended = end[1].end(), True
            elif shape.end is not None:
                unfinished = cursor.unfinished(shape.end)
                if form.plain or (unfinished and cursor.cut):
                    raise self.broken(unfinished)
                cursor.pos = cursor.end if unfinished else cursor.pos
            cursor.dozing = None
            is_open = shape.waits_for_closer or not ended
            if not is_open:
                self.close()
            elif not ended:
                self.note("missing_closer", cursor.offset, "")

            while (hit := (yield from cursor.peek(self.frame.followers, self._accepts))) and self._skips(*hit):
                pass
            if hit and isinstance(hit[0], Opening):
                opening, match = hit[0], hit[1]
                if is_open:
                    self.close()
            else:
                yield from self._leave(hit[1] if hit and hit[0] == "closer" else None, is_open)
                return

    def open(self, name: str, late: bool = False) -> None:
        """Report the call's name, which is `late` if its arguments have been reported already."""
        form, offered = self.form, self.options.tools.offers(name)
        if not offered and (form.plain or not self.wrapped or self.inside == "reasoning"):
            raise Broken("unknown_tool")
        self.name = name
        doubtful = form.plain or form.atomic or self.inside == "code" or (self.mentioned and not offered)
        live = self.options.live and self.inside == "answer" and not doubtful
        raw = "" if late else self.cursor.take()
        opened = CallOpened(raw, self.begin, name, self._kept_id(), form.new_id, self.inside, live, form.drops_space)
        self.waiting.insert(self.first_span, opened)
        self.pieces = Piece if live else None
        if not doubtful:
            self._send()
            self.spans = self.cursor.out
            if not live and self.shape and (last := self.shape.last_marker[self.wrapped]).options:
                self.cursor.doze(last)

    def key(self, name: str, notation: Notation) -> int:
        """An argument's value starts here. Returns that offset."""
        cursor = self.cursor
        if self.pieces is not None:
            self.spans.append(Key(cursor.take(), name, notation))
        return cursor.base + cursor.pos

    def value(self, name: str, notation: Notation, offset: int, text: str) -> None:
        """An argument's value ends here."""
        self.spans.append(Argument(self.cursor.take(), name, notation, offset, text))

    def note(self, kind: NoteKind, offset: int, raw: str) -> None:
        self.spans.append(Markup("", Note(kind, offset, raw)))

    def broken(self, ended_early: bool) -> Broken:
        """The error for a call that cannot go on. If the output ended in it, it takes the rest of the text."""
        if not ended_early:
            return Broken("malformed_call")
        self.cursor.pos = self.cursor.end
        return Broken("cut_off_call")

    def is_text(self, why: NoteKind) -> bool:
        """Whether what failed was never a call."""
        if self.certain:
            return False
        cut_off = why == "cut_off_call"
        if self.form.plain:
            return not (cut_off and self.name)
        return why == "unknown_tool" or (self.mentioned and not (cut_off and self.cursor.cut))

    def give_back(self, emit: Callable[[str], Any]) -> None:
        self.cursor.mark = self.begin
        self.cursor.flush(emit)

    def give_up(self, why: NoteKind) -> Reader[None]:
        """Report a broken call. In the answer its remains go with it, so that they do not leak."""
        cursor = self.cursor
        if why != "cut_off_call" and self.inside == "answer":
            hit = yield from cursor.until(self.frame.recovery, accept=self._ends_remains)
            if hit and hit[0] == "past":
                cursor.pos = hit[1].end()
        if not self.certain:
            cursor.mark = self.begin
        cursor.out.append(CallBroken(cursor.take(), self.begin, why))

    def _head(self, opening: Opening, match: Match) -> Shape:
        cursor = self.cursor
        fields, start = match.groupdict(), cursor.offset
        if "here" in fields:
            cursor.pos = match.start("here")
        if opening.shape is None:
            raise self.broken(False)
        self.shape, self.id = opening.shape, fields.get("id")
        if not opening.shape.call.body.holds_name:
            self.open(name_in(opening, match, self.options.tools) or "")
        if opening.damaged or opening.noisy:
            self.note("damaged_markup" if opening.damaged else "stray_text", start, cursor.since(start))
        return opening.shape

    def _accepts(self, follower: Follower, match: Match, whole: bool) -> bool:
        if isinstance(follower, Opening):
            return accepts(follower, match, whole, self.options.tools, self.form.plain)
        if self.wrapped or follower in ("closer", "end"):
            return True
        return whole and match[0].strip() in self.form.calls[0].end  # outside a wrapper, anything else is the answer

    def _skips(self, follower: Follower, match: Match) -> bool:
        if follower not in ("surplus", "noise"):
            return False
        self.note("damaged_markup" if follower == "surplus" else "stray_text", self.cursor.offset, match[0])
        self.cursor.pos = match.end()
        return True

    def _leave(self, closer: Match | None, is_open: bool) -> Reader[None]:
        """The last call has been read, and the wrapper ends here, with its closer or without."""
        cursor, form = self.cursor, self.form
        rest = ""
        if closer:
            cursor.pos = closer.end()
        else:
            unfinished = cursor.unfinished(self.frame.followers, self._accepts)
            rest = cursor.text[cursor.pos : cursor.end].strip() if unfinished and not form.plain else ""
            if (is_open and cursor.cut and unfinished) or (form.atomic and form.where != "alone"):
                raise self.broken(unfinished)
            if is_open and cursor.text.startswith((",", '"', "}", "]"), cursor.pos, cursor.end):
                raise self.broken(False)  # the arguments closed early, and there were more
            if (self.wrapped and form.closer) or form.brackets:
                self.note("missing_closer", cursor.offset, "")
        if is_open:
            self.close()
        if rest:
            raise self.broken(True)
        if form.where == "alone":
            yield from self._expect_end()
        if cursor.mark < cursor.offset:
            self.spans.append(Markup(cursor.take()))
        self._send()
        self.spans = cursor.out
        expected = bool(closer and form.brackets)
        while form.closer and not form.plain and (hit := (yield from cursor.peek(self.frame.second_closer))):
            if not hit[1]["closer"]:
                break
            if not expected:
                self.note("damaged_markup", cursor.offset, hit[1][0])
            cursor.pos, expected = hit[1].end(), False
            self.spans.append(Markup(cursor.take()))

    def _expect_end(self) -> Reader[None]:
        hit = yield from self.cursor.peek(self.frame.followers)
        if not hit or hit[0] != "end" or self.cursor.cut:
            raise self.broken(False)

    def close(self) -> None:
        self.spans.append(CallClosed(self.cursor.take(), self._kept_id()))
        self.mentioned, self.pieces = False, None
        if not (self.form.atomic or self.inside == "code"):
            self._send()
            self.spans, self.name, self.begin = self.waiting, None, self.cursor.hold()
        self.first_span = len(self.waiting)

    def _send(self) -> None:
        self.cursor.out += self.waiting
        self.waiting.clear()

    def _kept_id(self) -> str | None:
        keeps = self.form.keeps_id
        return self.id if self.id and keeps and re.fullmatch(keeps, self.id) else None

    def _ends_remains(self, where: str, match: Match, whole: bool) -> bool:
        """A wrapper that should close is taken to start anew only at the start of a line: elsewhere it may be data."""
        return where == "past" or self.form.section or not self.form.closer or self.cursor.behind(1) == "\n"
