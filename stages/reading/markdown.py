"""Follows an answer's code spans and fences. It reads text that has already been passed on, so it holds nothing up."""

import re
from typing import Literal, TypeAlias

from stages.reading.cursor import Cursor
from stages.reading.quotes import WINDOW

Ending: TypeAlias = Literal["code_closed", "code_lapsed"]

_RUN = re.compile(r"([`~])\1{0,31}")
_RUN_OR_NEWLINE = re.compile(r"[`\n](?:(?<=`)`{0,31})?")
_INDENT = re.compile(r"[ \t>]*(?P<item>(?:[-*+]|\d+[.)]) +)?")
_INFO_STRING = re.compile(r"```\w+\r?\Z")


class Markdown:
    __slots__ = ("call_end", "fenced", "indent", "origin", "run", "seen", "watching")

    def __init__(self, origin: int) -> None:
        self.origin = self.seen = origin
        self.run = ""  # the backticks or tildes that opened the code that we are in
        self.fenced = False
        self.indent: int | None = None  # of a run that opens a fence if its line does not close it
        self.watching = False  # a call is waiting to hear how this code ends
        self.call_end = -1

    def advance(self, cursor: Cursor, stop: int, final: bool) -> Ending | None:
        """Read up to index `stop`, or to where watched code ends. Unless `final`, a run there may yet grow."""
        text, pos = cursor.text, self.seen - cursor.base
        while match := (_RUN_OR_NEWLINE if self.run and not self.fenced else _RUN).search(text, pos, stop):
            start, pos = match.span()
            if pos == stop and not final and match[0] != "\n":
                stop = start
                break
            line = text[max(0, start - WINDOW, self.origin - cursor.base) : start].rpartition("\n")[2]
            if not self.run:
                self._open(match[0], line)
                continue
            ending = self._end(match[0], line, text[pos : pos + 1], cursor.base + start == self.call_end)
            if ending and self.watching:
                self.watching, self.seen = False, cursor.base + pos
                return ending
        self.seen = cursor.base + stop
        return None

    def pass_call(self, offset: int, breaks_line: bool) -> Ending | None:
        """Go on after a call in code. Backticks inside it were data."""
        self.seen = self.call_end = offset
        self.watching = True
        if breaks_line and not self.fenced:
            ending = self._end("\n", "", "", False)
            self.watching = ending is None
            return ending
        return None

    def _open(self, run: str, line: str) -> None:
        self.indent = len(line) if len(run) >= 3 and _INDENT.fullmatch(line) else None
        self.fenced = run[0] == "~"
        self.run = "" if line.endswith("\\") or (self.fenced and self.indent is None) else run

    def _end(self, run: str, line: str, after: str, after_call: bool) -> Ending | None:
        if run == "\n":
            self.fenced = self.indent is not None or (len(self.run) >= 3 and bool(_INFO_STRING.search(line)))
            if self.fenced:
                return None
            self.run = ""
            return "code_lapsed"
        if not self.fenced:
            closes = run == self.run
        else:
            indent, prefix = self.indent or 0, _INDENT.fullmatch(line)
            if indent >= 4 and not line and len(run) >= 3:  # whatever the indented fence was in has ended
                self._open(run, line)
                return "code_lapsed"
            placed = after_call or (prefix is not None and not prefix["item"] and len(line) <= indent + 3)
            closes = placed and run.startswith(self.run) and not (after.isascii() and after.isalpha())
        if not closes:
            return None
        self.run = ""
        return "code_closed"
