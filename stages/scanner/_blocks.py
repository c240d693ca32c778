"""Gives a marker's `Setting`, by following what stays open from line to line: fences, and elements such as `<pre>`.

It reads text that has already been passed on, so it holds nothing up, and only when a marker needs it or the window is
about to slide. It never sees the text of a call, where a fence is data.
"""

import re
from typing import Final

from stages.mentions import REACH, Setting
from stages.scanner._buffer import LAG, Buffer

_MARGIN: Final = 12  # characters of a line's start that are kept
_FENCES: Final = re.compile("```|~~~")
_BEFORE_FENCE: Final = re.compile(r"[ \t>]*(?:(?:[-*+]|\d+[.)]) +)?")
_LANGUAGE: Final = re.compile(r"[\w+-]*[ \r]?")


class Blocks:
    __slots__ = (
        "_carried", "_depth", "_element", "_element_offset", "_fence", "_fence_offset", "_indent", "_margin",
        "_margin_is_whole", "_origin", "_seen", "_spans_lines",
    )  # fmt: skip

    def __init__(self, offset: int) -> None:
        self._origin = self._seen = offset  # looking back stops at `_origin`, where the last markup ended
        self._carried = ""  # what stood on this line before that markup
        self._margin, self._margin_is_whole = "", False
        self._fence, self._fence_offset, self._indent, self._depth = "", -1, 0, 0
        self._element, self._element_offset, self._spans_lines = "", -1, False

    def setting(self, buffer: Buffer, index: int) -> Setting:
        """What stands before an index."""
        self._advance(buffer, index, index)
        before = buffer.before(index, self._origin)
        if self._carried and len(before) < REACH:
            before = (self._carried + before)[-REACH:]
        if self._fence:
            return Setting(before, self._margin, "fence", self._fence_offset)
        if self._element:
            return Setting(
                before, self._margin, "think" if self._element == "think" else "element", self._element_offset
            )
        return Setting(before, self._margin)

    def catch_up(self, buffer: Buffer) -> None:
        """Get near enough to `pos` for the window to slide."""
        self._advance(buffer, buffer.pos - LAG, buffer.pos)

    def skip(self, offset: int, line: str = "") -> None:
        """Go on after markup. A quote mark in the `line` before it may still be open."""
        self._origin = self._seen = offset
        self._carried, self._margin_is_whole = line + "<>" if line else "", True

    def leap(self, offset: int) -> None:
        """Leave the text up to an offset unread."""
        self._seen = offset

    def open_element(self, name: str, offset: int, spans_lines: bool) -> None:
        if not (self._fence or self._element):
            self._element, self._element_offset, self._spans_lines = name, offset, spans_lines

    def close_element(self, name: str) -> None:
        if self._element == name:
            self._element = ""

    def _advance(self, buffer: Buffer, stop: int, visible: int) -> None:
        """Read what starts before the index `stop`, and look no further than `visible`."""
        text, pos = buffer.text, self._seen - buffer.base
        if pos >= stop:
            return
        self._seen = buffer.base + stop
        line = text.rfind("\n", pos, stop) + 1
        if line:
            self._margin, self._margin_is_whole = text[line : stop if stop < line + _MARGIN else line + _MARGIN], False
            if not self._spans_lines:
                self._element = ""
        elif not self._margin_is_whole and len(self._margin) < _MARGIN:
            self._margin += text[pos : min(pos + _MARGIN - len(self._margin), stop)]
        if text.find("~", pos, stop) >= 0:  # that is rare, and `find` is far quicker than a regular expression
            for found in _FENCES.finditer(text, pos, stop + 2):
                self._see_fence(buffer, found.start(), visible)
            return
        last = len(text) - 2
        while 0 <= (pos := text.find("`", pos, stop)) < last:  # and one character is found far quicker than three
            if text[pos + 1] == "`" and text[pos + 2] == "`":
                self._see_fence(buffer, pos, visible)
                pos += 2
            pos += 1

    def _see_fence(self, buffer: Buffer, index: int, visible: int) -> None:
        """Three of a mark stand at an index."""
        text, stop = buffer.text, visible if visible < index + LAG else index + LAG
        ahead = text[index : stop if (newline := text.find("\n", index, stop)) < 0 else newline]
        line = "" if index and text[index - 1] == "\n" else buffer.before(index, self._origin).rpartition("\n")[2]
        if len(ahead) < 3 or line.endswith(ahead[0]):
            return
        rest = ahead.lstrip(ahead[0])
        mark, starts_line = ahead[: len(ahead) - len(rest)], not line or _BEFORE_FENCE.fullmatch(line) is not None
        if self._fence:
            if mark.startswith(self._fence):
                self._see_in_fence(line, rest, starts_line)
        elif "```" not in rest if starts_line else mark[0] == "`" and line[-1] in " :" and _LANGUAGE.fullmatch(rest):
            self._fence, self._fence_offset, self._depth = mark, buffer.base + index, 1
            self._indent = len(line) if starts_line else 0

    def _see_in_fence(self, line: str, rest: str, starts_line: bool) -> None:
        """Models nest fences of one length, so one that names a language opens another. Some close one after code."""
        if starts_line and len(line) <= self._indent + 3:
            self._depth += 1 if rest[:1].isalpha() else -1
        elif not starts_line and not rest.strip() and line[-1] not in " \"'":
            self._depth -= 1
        if not self._depth:
            self._fence = ""
