"""Reads reasoning or the answer: text, with calls and stray markers in it."""

import re
from typing import Literal

from stages.bodies.base import Broken
from stages.events import ContentDelta, Note, NoteKind, ReasoningDelta
from stages.options import Options
from stages.reading.block import Block, accepts, name_in
from stages.reading.choice import Choice, Match, Option
from stages.reading.cursor import Cursor, Reader
from stages.reading.markdown import Markdown
from stages.reading.patterns import ahead, char
from stages.reading.syntax import Meaning, Opening, Syntax
from stages.spans import CallBroken, Mark

# These two are matched against the text before a marker, read backwards.
_MID_SENTENCE = re.compile(r"""[ \t]+\S|["'(“‘「]""")
# A call with no reserved opener does not start inside other code or JSON: after a name, a bracket or a key.
_IN_EXPRESSION = re.compile(r"""[0-9A-Za-z_)\]}"'\\$]|\s*(?:[=(\[{]|: ?["']|,[\d"')\]}])""")
_NOT_BLANK = Choice([Option(None, char(r"\S"))])
_BACKTICK = Choice([Option(None, ahead("`"))])


class Prose:
    __slots__ = ("choice", "cursor", "emit", "markdown", "options", "origin", "reread")

    def __init__(
        self, cursor: Cursor, options: Options, syntax: Syntax, emit: type[ReasoningDelta] | type[ContentDelta]
    ) -> None:
        self.cursor, self.options, self.emit = cursor, options, emit
        self.choice = syntax.prose if options.tools else syntax.prose_without_calls
        self.origin = cursor.offset  # where the last markup ended
        self.markdown = Markdown(self.origin) if emit is ContentDelta else None
        self.reread = 0  # characters read twice, because they looked like a call in code

    def read_first(self, first: Choice[Meaning]) -> Reader[None]:
        """Read a call of the kinds that can only start the answer, if there is one."""
        while self.cursor.search(_NOT_BLANK, self.emit) is True:
            self._follow_code()
            yield
        if self.cursor.may_be(first) and (hit := (yield from self.cursor.peek(first, self._accepts))):
            assert isinstance(hit[0], Opening)
            self._follow_code(final=True)
            yield from self._call(hit[0], hit[1], "answer")

    def read(self) -> Reader[None]:
        cursor, markdown = self.cursor, self.markdown
        while hit := cursor.search(self.choice, self.emit, self._accepts):
            if markdown and markdown.seen < cursor.base + cursor.pos:
                self._follow_code(final=hit is not True)
            if hit is True:
                if markdown and markdown.watching:
                    cursor.alarm = None  # any delta may end the code
                yield
            elif not (markdown and markdown.run):
                if isinstance(hit[0], Opening):
                    yield from self._call(hit[0], hit[1], "answer" if markdown else "reasoning")
                else:
                    self._marker(*hit)
            elif isinstance(hit[0], Opening) and hit[0].shape and self.reread <= 2 * cursor.offset + 65536:
                yield from self._call(hit[0], hit[1], "code")
            else:
                cursor.pos += 1
        if markdown and markdown.watching:
            self._follow_code(final=True)

    def _before(self) -> str:
        return self.cursor.behind(self.cursor.offset - self.origin)

    def _mentioned(self) -> bool:
        cursor = self.cursor
        return cursor.text[cursor.pos - 1] != "\n" and _MID_SENTENCE.match(self._before()[::-1]) is not None

    def _accepts(self, meaning: Meaning, match: Match, whole: bool) -> bool:
        if not isinstance(meaning, Opening):
            if meaning == "think closer":
                return self.markdown is not None and not self._before().rpartition("\n")[2].strip()
            return True
        if meaning.shape is None:
            return (
                self.markdown is not None
                and not self._mentioned()
                and not self.cursor.unfinished(self.choice, _is_call)
            )
        form, tools = meaning.frame.form, self.options.tools
        if form.plain and _IN_EXPRESSION.match(self._before()[::-1]):
            return False
        must_be_offered = form.plain or not meaning.wrapped or self.markdown is None
        if whole and not must_be_offered and meaning.shape.call.head == "{name}" and match[0].endswith(form.closer):
            # A word between two markers, as in "<tool_call> and </tool_call>", is weak evidence of a call.
            must_be_offered = self._mentioned() or f" {name_in(meaning, match, tools)}" in match[0]
        return accepts(meaning, match, whole, tools, must_be_offered)

    def _follow_code(self, final: bool = False) -> None:
        cursor, markdown = self.cursor, self.markdown
        if markdown is not None:
            while ending := markdown.advance(cursor, cursor.pos, final):
                cursor.out.append(Mark("", ending))

    def _marker(self, meaning: Meaning, match: Match) -> None:
        """A marker that opens no call."""
        cursor, offset = self.cursor, self.cursor.offset
        is_opener = meaning in ("opener", "head")
        if is_opener and cursor.unfinished(self.choice, self._accepts) and (cursor.cut or not self._mentioned()):
            cursor.pos = cursor.end
            cursor.out.append(CallBroken(cursor.take(), offset, "cut_off_call"))
        elif is_opener:
            cursor.pos += 1
            if meaning == "opener":
                cursor.out.append(Mark("", "not_a_call", Note("stray_opener", offset, match[0])))
            return
        else:
            cursor.pos = match.end()
            if meaning == "empty":
                cursor.out.append(CallBroken(cursor.take(), offset, "empty_wrapper"))
            else:
                note = Note("stray_closer", offset, match[0]) if meaning == "think closer" else None
                cursor.out.append(Mark(cursor.take(), "dropped", note))
        self._passed_markup()

    def _passed_markup(self) -> None:
        self.origin = self.cursor.offset
        if self.markdown:
            self.markdown.seen = self.markdown.origin = self.origin

    def _call(self, opening: Opening, match: Match, inside: Literal["answer", "reasoning", "code"]) -> Reader[None]:
        cursor = self.cursor
        block = Block(cursor, self.options, opening, inside, self._mentioned(), cursor.hold())
        try:
            yield from block.read(opening, match)
        except Broken as broken:
            why, cursor.dozing = broken.why, None
        else:
            if inside == "code":
                yield from self._pass_call_in_code(block)
            else:
                self._passed_markup()
            cursor.release()
            return
        if inside == "code":
            yield from self._fail_in_code(block, why)
        elif block.form.where == "alone":
            cursor.rewind(block.start)
        elif block.is_text(why):
            if not block.form.plain:
                cursor.out.append(Mark("", "not_a_call", Note("stray_opener", block.begin, cursor.since(block.begin))))
            block.give_back(self.emit)
            if self.markdown:
                self.markdown.seen = cursor.offset
        else:
            yield from block.give_up(why)
            self._passed_markup()
        cursor.release()

    def _pass_call_in_code(self, block: Block) -> Reader[None]:
        cursor = self.cursor
        assert self.markdown is not None
        breaks_line = "\n" in cursor.since(block.start) and not (yield from cursor.peek(_BACKTICK))
        self.origin = cursor.offset
        if ending := self.markdown.pass_call(cursor.offset, breaks_line):
            cursor.out.append(Mark("", ending))

    def _fail_in_code(self, block: Block, why: NoteKind) -> Reader[None]:
        """An unfinished example may have run on past the end of its code. If so, read on from there."""
        cursor, markdown = self.cursor, self.markdown
        assert markdown is not None
        reached, was_watching = cursor.offset, markdown.watching
        cursor.rewind(block.start)
        markdown.watching = True
        ending = markdown.advance(
            cursor, reached - cursor.base, final=cursor.closed and reached == cursor.base + cursor.end
        )
        markdown.watching = was_watching and ending is None
        cursor.pos = (markdown.seen if ending == "code_closed" else reached) - cursor.base
        self.reread += reached - cursor.offset
        if ending and was_watching:
            cursor.out.append(Mark("", ending))
        was_no_code = ending == "code_lapsed" or (ending is None and why == "cut_off_call" and not cursor.cut)
        if was_no_code and not block.is_text(why):
            block.inside = "answer"
            yield from block.give_up(why)
        else:
            block.give_back(self.emit)
        if ending == "code_lapsed":
            markdown.seen = cursor.offset


def _is_call(meaning: Meaning, match: Match, whole: bool) -> bool:
    return not whole
