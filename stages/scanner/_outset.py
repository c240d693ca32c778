"""The states where a part may begin: at the start of the output, and after a think closer.

Some markers count only there, such as a think opener or a call that must be the whole answer. The blanks before the
first other character are held, since they are markup if such a marker follows.
"""

import re
from typing import Any, Final

from stages.dialects import Think
from stages.mentions import NOWHERE, REACH, goes_on
from stages.scanner._messages import meet_header
from stages.scanner._openings import could_be_offered, meet_opening, wait_for_opening
from stages.scanner._scan import Next, Scan, State
from stages.syntax.choice import Choice, Match
from stages.syntax.dialect import Closer
from stages.syntax.forms import Opening
from stages.syntax.headers import Messages
from stages.syntax.wait import NEXT_DELTA, Wait

_IN_BLANKS: Final = Wait(re.compile(r"\S").search)


class Outset(State):
    def read(self, scan: Scan) -> Next:
        buffer, text = scan.buffer, scan.buffer.text
        if buffer.held_from < 0:
            buffer.held_from = buffer.base + buffer.pos
        while buffer.pos < len(text) and text[buffer.pos].isspace():
            buffer.pos += 1
        if buffer.pos == len(text):
            return _begin(scan) if buffer.finished else _IN_BLANKS
        markers = scan.syntax.at_outset(scan.unsure or not scan.thinking, bool(scan.tools.names))
        choice = markers.at(text, buffer.pos, buffer.finished)
        if not isinstance(choice, Choice):
            return choice or _begin(scan)
        match = choice.regex(buffer.finished).match(text, buffer.pos)
        if match is None:
            return _begin(scan)
        if not buffer.finished and match.end() == len(text):
            return wait_for_opening(scan, choice, match, buffer.pos) or _begin(scan)
        return _meet(scan, choice, match) or _begin(scan)


def _meet(scan: Scan, choice: Choice, match: Match) -> Next | None:
    buffer, option = scan.buffer, choice.option(match)
    label = option.label
    if isinstance(label, Messages):
        is_header = not option.at.offered or could_be_offered(match[option.at.offered], scan.tools)
        return _first_header(scan, label) if is_header else None
    if isinstance(label, Opening):
        return _first_call(scan, choice)
    is_think_marker = not isinstance(label, str)
    if is_think_marker and scan.unsure:  # the think markers here are read as anywhere else in reasoning
        return None
    if is_think_marker and (isinstance(label, Closer) or not scan.start):
        is_mention = goes_on(buffer.text[match.end() : match.end() + REACH], buffer.finished)
        if is_mention is not False:
            return NEXT_DELTA if is_mention is None else None
    end = buffer.base + match.end()
    scan.buffer.give_back()
    return _report(scan, label, end - buffer.base)


def _report(scan: Scan, label: Any, end: int) -> Next:
    if isinstance(label, Think):
        scan.mark("think", end, NOWHERE)
        scan.enter(True)
        scan.closers = label.closer
        return scan.prose
    if scan.unsure:  # it is markup only if the closer before it was
        scan.mark("discard", end, scan.setting(scan.buffer.pos)).mention = "block"
    else:
        scan.mark("discard", end, NOWHERE).why = "stray_closer" if isinstance(label, Closer) else None
        scan.blocks.skip(scan.buffer.offset())
    return scan.outset


def _begin(scan: Scan) -> State:
    """No marker opens the part."""
    if scan.start == "unknown":
        return _UNKNOWN
    scan.buffer.give_back()
    if scan.start == "content":
        scan.mark("answer", scan.buffer.pos, NOWHERE)
    scan.start = ""
    return scan.prose


def _first_call(scan: Scan, choice: Choice) -> Next:
    """One of the calls that can stand only here."""
    buffer, offset = scan.buffer, scan.buffer.offset()
    state = _begin(scan)
    match = choice.regex(buffer.finished).match(buffer.text, offset - buffer.base)
    assert match is not None
    return meet_opening(scan, choice.option(match), match) or state


def _first_header(scan: Scan, messages: Messages) -> Next | None:
    buffer, offset = scan.buffer, scan.buffer.offset()
    scan.buffer.give_back()
    result = meet_header(scan, messages, buffer.pos, offset - buffer.base, True)
    if not isinstance(result, State):
        buffer.hold(buffer.pos)
    return result


class Unknown(State):
    """Nobody said where the output starts. With no think closer anywhere, it is all answer."""

    def read(self, scan: Scan) -> Next:
        buffer, closers = scan.buffer, scan.syntax.closer_markers()
        index, is_whole = closers.search(buffer.text, buffer.pos, buffer.finished)
        buffer.pos = index
        if not (is_whole or buffer.finished):
            return NEXT_DELTA if index < len(buffer.text) else Wait(closers.in_answer.wake)
        scan.buffer.give_back()
        if not is_whole:
            scan.start, scan.thinking = "content", False
        else:
            scan.mark("unknown", buffer.pos, NOWHERE)
            scan.start, scan.unsure = "", True
        return scan.outset


_UNKNOWN: Final = Unknown()
