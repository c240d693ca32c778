"""Follows the quotations in prose: fences, code spans, quote marks, blockquotes and a few HTML elements.

It reads text that has already been passed on, so it holds nothing up, and only when a marker needs it or the window
is about to slide. A code span or a single quote ends with its line, and a double quote with its paragraph.
"""

import re

from msgspec import Struct

from stages import sentences
from stages.items import Place, Quoted, Setting, Within
from stages.scanner._buffer import Buffer

# Each quote mark, with the one that closes it. Only those of `_SPANS_LINES` stay open past the end of their line.
_CLOSING = dict(zip("\"“「«„'‘『‹＂”»", "\"”」»“'’』›＂”«", strict=True))
_SPANS_LINES = '"“「«„'
_ELEMENTS = ("pre", "code", "samp", "blockquote", "think")
_STRIDE = 4096  # characters that are skipped at once
_MOST_BEHIND = 1024  # characters that may wait to be read
_DEEPEST = 16  # quotations that are followed inside one another

# Each alternative starts with one literal character, because `re` then passes over the others five times as fast.
_TOKEN = "|".join('"“”‘’「」«»„『』‹›＂') + (
    r"|``{0,31}|~~{0,31}|'(?:(?<!\w')|(?!\w))"
    rf"|</?(?i:(?:{'|'.join(_ELEMENTS)})(?=[ >])|[a-z]{{0,10}}\Z)"
)
_find_token = re.compile(_TOKEN).search
_find_token_or_newline = re.compile(_TOKEN + r"|\n").search
_find_fence = {mark: re.compile(rf"{mark}(?:{mark}{{2,31}}|{mark}?\Z)").search for mark in "`~"}
_find_element = re.compile(rf"</?(?i:{'|'.join(_ELEMENTS)})").search
_LINE_PREFIX = re.compile(r"[ \t>]*(?P<item>(?:[-*+]|\d+[.)]) +)?")
_INFO_STRING = re.compile(r"```+[\w+-]*[ \r]?\Z")
_FENCE_LINE = re.compile(r"(?:\A|\n)[ \t>]*(?:```+|~~~+)[\w+-]*\Z")
_is_caseless = re.compile(sentences.CASELESS).match
_BLOCKQUOTE = re.compile(r" {0,3}(?:(?:[-*+]|\d{1,2}[.)]) )?>(?!>>)")
_SETTINGS: dict[Place, Setting] = {
    place: Setting(place) for place in ("first", "line", "indented", "mid-line", "mid-sentence")
}


class _Open(Struct, frozen=True, gc=False):
    mark: str  # that closes it
    offset: int
    indent: int | None = None  # of a run of backticks or tildes that starts its line
    spans_lines: bool = False


class Markdown:
    __slots__ = ("_elements", "_fences", "_line", "_line_start", "_marks", "origin", "seen", "watched")

    def __init__(self, offset: int) -> None:
        self.origin = self.seen = offset  # looking back stops at `origin`, where the last markup ended
        self._line, self._line_start = offset, ""  # where the current line starts, and its first characters
        self._fences: tuple[_Open, ...] = ()
        self._elements: tuple[_Open, ...] = ()
        self._marks: tuple[_Open, ...] = ()
        self.watched = -1  # the offset of the last thing that waits to hear whether its quotations close

    def skip(self, offset: int) -> None:
        """Go on after markup. Whatever marks it held were data."""
        self.origin = self.seen = offset

    def within(self, spans: bool = True) -> Within:
        if self._fences:
            return "fence"
        if self._marks and spans:
            return "span"
        if self._elements:
            return "think" if any(each.mark == "think" for each in self._elements) else "element"
        return "blockquote" if ">" in self._line_start and _BLOCKQUOTE.match(self._line_start) else ""

    def setting(self, buffer: Buffer, index: int, first: bool) -> Setting:
        """What stands before an index, which `advance` has got to."""
        before = buffer.before(index, self.origin)
        line, last = before.rpartition("\n")[2], before.rstrip()
        place: Place
        if self._line_start.startswith(("    ", "\t")):
            place = "indented"
        elif first:
            place = "first"
        elif not line or line.isspace():
            place = "line"
        else:
            is_spaced = line[-1] in " \t" and last[-1] not in ".!。"
            place = "mid-sentence" if is_spaced or _is_caseless(line[-1]) else "mid-line"
        mark = last[-1:]
        if mark and mark in "`~" and _FENCE_LINE.search(last):
            mark = mark * 3
        elif mark != "`":
            mark = _CLOSING.get(mark, "")
        within = self.within()
        return Setting(place, within, mark) if within or mark else _SETTINGS[place]

    def closing_mark(self) -> tuple[str, int]:
        """The mark that would close the innermost open span, and the offset at which that span's text starts."""
        inner = self._marks[-1]
        return inner.mark, inner.offset + len(inner.mark)

    def catch_up(self, buffer: Buffer, stop: int) -> None:
        """Get near the index `stop`, so that the window can slide. Most lines end before anything needs their marks."""
        pos = self.seen - buffer.base
        if not (self._fences or self._marks):
            pos = _skip_ahead(buffer.text, pos, stop)
            if pos + buffer.base > self.seen:
                self.seen = pos + buffer.base  # at a newline, so `advance` will see where that line starts
        if stop - pos > _MOST_BEHIND:
            self.advance(buffer, stop, False)

    def advance(self, buffer: Buffer, stop: int, final: bool) -> list[Quoted]:
        """Read up to the index `stop`, and report the quotations that closed around what is watched.

        Unless `final`, the character at `stop` is not there yet, and a token that touches it is left for later.
        """
        text, base = buffer.text, buffer.base
        pos = self.seen - base
        closed: list[_Open] = []
        if pos >= stop:
            return []
        self._see_line_start(text, base, pos, stop)
        while True:
            if self._fences:
                match = _find_fence[self._fences[0].mark[0]](text, pos, stop)
            elif self._marks:
                match = _find_token_or_newline(text, pos, stop)
            else:
                match = _find_token(text, pos if stop - pos < 40 else _skip_ahead(text, pos, stop), stop)
            if match is None:
                break
            start, pos = match.span()
            if pos == stop and not final:
                stop = start
                break
            self._see(match[0], base + start, buffer.before(start, self.origin), text[pos : pos + 1], closed)
        self.seen = base + stop
        if self.watched < 0:
            return []
        reports = [Quoted(each.offset) for each in closed if each.offset < self.watched]
        if not any(each.offset < self.watched for each in (*self._fences, *self._elements, *self._marks)):
            self.watched = -1
        return reports

    def _see_line_start(self, text: str, base: int, pos: int, stop: int) -> None:
        if (newline := text.rfind("\n", pos, stop)) >= 0:
            self._line = base + newline + 1
        if self._line >= self.origin and (start := self._line - base) > pos - 8:
            self._line_start = text[start : min(start + 8, stop)]

    def _see(self, token: str, offset: int, before: str, after: str, closed: list[_Open]) -> None:
        line = before.rpartition("\n")[2]
        if self._fences:
            if len(token) >= 3:
                self._see_in_fence(token, offset, line, after, closed)
        elif token == "\n":
            self._see_newline(line, before)
        elif token[0] == "~":
            if len(token) >= 3 and _LINE_PREFIX.fullmatch(line):
                self._fences, self._marks = (_Open(token, offset, len(line)),), ()
        elif token[0] == "<":
            if not self._marks and (after == ">" or (after == " " and token != "<think")):
                self._see_element(token.lstrip("</").lower(), token[:2] == "</", offset, line, closed)
        elif token[0] == "`" and len(token) >= 3 and _LINE_PREFIX.fullmatch(line) and _depth(self._marks, token) < 0:
            self._marks = (_Open(token, offset, len(line)),)  # a fence, unless its own line closes it
        elif not (token[0] == "`" and line.endswith("\\") and not self._marks):
            self._see_mark(token, offset, line[-1:], after, closed)

    def _see_mark(self, mark: str, offset: int, before: str, after: str, closed: list[_Open]) -> None:
        marks, is_backtick = self._marks, mark[0] == "`"
        if marks and marks[-1].mark[0] == "`" and not is_backtick:
            return
        depth = _depth(marks, mark)
        if depth >= 0 and not _opens_another(mark, before, after):
            closed.append(marks[depth])
            self._marks = marks[:depth]
            return
        if depth >= 0 and is_backtick:  # spans do not nest, so the open one was a lone mark
            marks = marks[:depth]
        starts_word = after.strip() and not (before.isascii() and before.isalnum() and after not in "<[{")
        is_year = mark == "'" and after.isdigit()
        if is_backtick or (mark in _CLOSING and (starts_word or not before.strip()) and not is_year):
            self._marks = (*marks[: _DEEPEST - 1], _Open(_CLOSING.get(mark, mark), offset, None, mark in _SPANS_LINES))

    def _see_newline(self, line: str, before: str) -> None:
        for run in self._marks:
            if run.mark.startswith("```") and (run.indent is not None or _INFO_STRING.search(line)):
                self._fences, self._marks = (run,), ()
                return
        if not line.strip("\r") and "\n" in before:
            self._marks = ()
        else:
            self._marks = tuple([each for each in self._marks if each.spans_lines])

    def _see_in_fence(self, run: str, offset: int, line: str, after: str, closed: list[_Open]) -> None:
        """Models nest fences of one length. So a fence line that names a language opens another fence."""
        prefix, fences = _LINE_PREFIX.fullmatch(line), self._fences
        if prefix is None:
            return
        depth = -1  # of the innermost fence that it fits. One of its own length goes before a shorter one.
        for index, each in enumerate(fences):
            fits = len(each.mark) <= len(run) and len(line) <= (each.indent or 0) + 3
            if fits and (depth < 0 or each.mark == run or fences[depth].mark != run):
                depth = index
        if depth >= 0 and not prefix["item"] and (not after.strip() or after == "<"):
            closed.append(fences[depth])
            self._fences = fences[:depth]
        elif len(fences) < _DEEPEST and (after.isalpha() or not after.strip()):
            self._fences = (*fences, _Open(run, offset, len(line)))

    def _see_element(self, name: str, closes: bool, offset: int, line: str, closed: list[_Open]) -> None:
        elements = self._elements
        depth = _depth(elements, name)
        if closes and depth >= 0:
            closed.append(elements[depth])
            self._elements = elements[:depth]
        elif not closes and depth < 0 and name in _ELEMENTS and not (name == "think" and line.strip()):
            self._elements = (*elements, _Open(name, offset))


def _depth(quotations: tuple[_Open, ...], mark: str) -> int:
    """The index of the innermost of these that a mark would close, or -1."""
    depth = len(quotations) - 1
    while depth >= 0 and quotations[depth].mark != mark:
        depth -= 1
    return depth


def _opens_another(mark: str, before: str, after: str) -> bool:
    """Whether a mark that could close a quotation stands as if it opened one, as those in quoted JSON do."""
    if mark[0] == "`":
        return before == " " and after.isalnum()
    return mark in "\"'" and before != "" and before in " {[(:," and after.strip() not in ".,;)]}"


def closing_index(line: str, mark: str) -> int:
    """Where the rest of a line closes the span that is open at its start, or -1."""
    at, depth = -len(mark), 1
    while depth and (at := line.find(mark, at + len(mark))) >= 0:
        opens = _opens_another(mark, line[at - 1 : at], line[at + len(mark) : at + len(mark) + 1])
        if opens and mark[0] == "`":
            return -1
        depth += 1 if opens else -1
    return at


def _skip_ahead(text: str, pos: int, stop: int) -> int:
    """With no quotation open, the start of the first line that could leave one open at `stop`."""
    ahead = text[pos : stop if stop - pos < _STRIDE else pos + _STRIDE]
    if "`" in ahead:
        ahead = ahead.partition("```")[0]
    if "~" in ahead:
        ahead = ahead.partition("~~~")[0]
    if "<" in ahead and (match := _find_element(ahead)):
        ahead = ahead[: match.start()]
    paragraph = ahead.rpartition("\n\n")[0]
    ahead = ahead[len(paragraph) :]
    for mark in '"' if ahead.isascii() else _SPANS_LINES:
        if mark in ahead:
            ahead = ahead.partition(mark)[0]
    return pos + len(paragraph) + len(ahead.rpartition("\n")[0])
