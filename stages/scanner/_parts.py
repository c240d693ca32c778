"""The states between the parts of an output: where one may start, and in a message's header."""

import re
from functools import partial

from stages import sentences
from stages.dialects import Think
from stages.events import ContentDelta, Note, NoteKind, ReasoningDelta
from stages.items import Marker, MarkerKind, Setting
from stages.scanner._calls import Wrapper, could_be_offered, name_in
from stages.scanner._draft import Draft
from stages.scanner._frames import Opening
from stages.scanner._markers import Markers
from stages.scanner._patterns import Choice, Match
from stages.scanner._prose import FINISHED, Prose, while_it_may_be_offered
from stages.scanner._scan import Scan, State
from stages.scanner._syntax import Closer, Meaning, Messages
from stages.scanner._waiting import NEXT_DELTA, NeedData

_find_text = re.compile(r"\S").search
_IN_BLANKS = NeedData(_find_text)
_FIRST = Setting("first")
_LONGEST_CLOSER = 64


class Outset:
    """Before the first thing that is not blank: in the output, or after a think closer.

    `part` is what follows unless a marker says otherwise. With `announced`, the answer's start has been reported.
    """

    __slots__ = ("_announced", "_offset", "_part")

    def __init__(self, part: str, announced: bool = False) -> None:
        self._part, self._announced = part, announced
        self._offset = -1  # of the blanks that are held

    def read(self, scan: Scan) -> State | NeedData:
        buffer, syntax = scan.buffer, scan.syntax
        if self._offset < 0:
            self._offset = buffer.hold(buffer.pos)
        text = buffer.text
        found = _find_text(text, buffer.pos)
        buffer.move(pos := found.start() if found else len(text))
        if found is None:
            return self._begin(scan) if buffer.finished else _IN_BLANKS
        markers = syntax.think_starts
        if self._part == "content":
            markers = syntax.answer_starts_with_calls if scan.options.tools else syntax.answer_starts
        choice = markers.at(text, pos, buffer.finished)
        if not isinstance(choice, Choice):
            return choice or self._begin(scan)
        match = choice.match(text, pos, buffer.finished)
        if isinstance(match, NeedData):
            return while_it_may_be_offered(scan, choice, choice.unfinished(text, pos), match) or self._begin(scan)
        return self._begin(scan) if match is None else self._meet(scan, choice, match)

    def _meet(self, scan: Scan, choice: Choice[Meaning], match: Match) -> State | NeedData:
        buffer = scan.buffer
        meaning, at = choice.options[match.lastindex]
        if isinstance(meaning, Opening):
            return self._begin(scan, choice)
        if isinstance(meaning, Messages):
            if "offered" in at and not could_be_offered(match[at["offered"]], scan.options.tools):
                return self._begin(scan)
            buffer.rewind(self._offset)
            return Header(meaning)
        if isinstance(meaning, Closer) or self._announced:
            goes_on = sentences.goes_on(buffer.text[match.end() : match.end() + sentences.LONGEST], buffer.finished)
            if goes_on is None:
                return NEXT_DELTA
            if goes_on and meaning != "discard":
                return self._begin(scan)
        raw = buffer.take(match.end())
        if isinstance(meaning, Think):
            scan.out.append(Marker(raw, self._offset, "", "think"))
            return _reasoning(scan, meaning.closer)
        note = Note("stray_closer", self._offset, raw) if isinstance(meaning, Closer) else None
        scan.out.append(Marker(raw, self._offset, "", "dropped", note=note))
        return Outset(self._part, self._announced)

    def _begin(self, scan: Scan, call: Choice[Meaning] | None = None) -> State | NeedData:
        """No marker opens the part. It may open with a call of the kinds that can stand only there."""
        buffer, syntax = scan.buffer, scan.syntax
        first = buffer.offset
        buffer.rewind(self._offset)
        if self._part == "unknown":
            return Unknown(self._offset)
        buffer.release()
        if self._part == "reasoning":
            return _reasoning(scan, syntax.closers)
        if not self._announced:
            scan.out.append(Marker("", self._offset, "", "answer"))
        prose = Prose(_markers(scan), ContentDelta, self._offset, _answer, first=first)
        return (call and prose.meet(scan, call, first - buffer.base)) or prose


def _answer() -> State:
    return Outset("content", announced=True)


def _markers(scan: Scan) -> Markers[Meaning]:
    return scan.syntax.prose_with_calls if scan.options.tools else scan.syntax.prose


def _reasoning(scan: Scan, closers: tuple[str, ...]) -> State:
    return Prose(_markers(scan), ReasoningDelta, scan.buffer.offset, _answer, closers)


class Unknown:
    """Nobody said where the output starts. With no think closer anywhere, it is all answer."""

    __slots__ = ("_offset",)

    def __init__(self, offset: int) -> None:
        self._offset = offset

    def read(self, scan: Scan) -> State | NeedData:
        buffer, find_closer = scan.buffer, scan.syntax.find_closer
        found = find_closer(buffer.text, max(buffer.pos - _LONGEST_CLOSER, 0))
        buffer.move(max(found.start(), buffer.pos) if found else len(buffer.text))
        if not (found or buffer.finished):
            return NeedData(find_closer, _LONGEST_CLOSER)
        buffer.rewind(self._offset)
        buffer.release()
        if not found:
            return Outset("content")
        rescan = partial(scan.rescan, partial(Outset, "content"), self._offset)
        scan.out.append(Marker("", self._offset, "", "unknown", rescan=rescan))
        return _reasoning(scan, scan.syntax.closers)


class Header:
    """In an output made of messages: from the end of one body to the start of the next. A call is real on any route."""

    __slots__ = ("_after_call", "_body", "_may_be_empty", "_messages", "_offset", "_recipient")

    def __init__(self, messages: Messages, after_call: bool = False) -> None:
        self._messages, self._after_call = messages, after_call
        self._offset = self._body = -1  # where the header starts, and where the body of a call does
        self._recipient, self._may_be_empty = "", False

    def read(self, scan: Scan) -> State | NeedData:
        if self._body >= 0:
            return self._call(scan)
        buffer, messages, declared = scan.buffer, self._messages, self._messages.declared
        text, ends = buffer.text, messages.header_end
        if self._offset < 0:
            self._offset = buffer.hold(buffer.pos)
        match = (ends.whole if buffer.finished else ends.loose).search(text, buffer.pos)
        if not buffer.finished and (match is None or match.end() == len(text)):
            buffer.move(match.start() if match else len(text))
            return NEXT_DELTA
        buffer.move(match.end() if match else len(text))
        header = buffer.since(self._offset)
        recipient = next((name for name in messages.recipient.findall(header) if name != declared.role), "")
        _, start, role = header.partition(declared.start)
        if self._after_call and start and match and not role.lstrip().startswith(declared.role):
            self._mark(scan, "result", None)  # the model has gone on as the tool
            return Prose(scan.syntax.nothing, ContentDelta, buffer.offset, _answer)
        if match is None:
            is_call = recipient and recipient not in declared.reasoning + declared.content
            self._mark(scan, "dropped", "cut_off_call" if is_call else "unknown_message" if header.strip() else None)
            return FINISHED
        if not ends.options[match.lastindex][0]:
            self._mark(scan, "dropped", "unknown_message" if header.strip() != match[0] else None)
            return Header(messages, self._after_call)
        channel = (messages.channel.findall(header) or [""])[-1]
        route = channel if declared.channel else recipient if declared.recipient else match[0]
        is_known = route in declared.reasoning or route in declared.content
        is_call = bool(recipient) if declared.channel else bool(route) and not is_known
        if is_call:
            scan.out.append(Marker("", self._offset, "", "answer"))
            if scan.options.tools:
                self._body, self._recipient = buffer.offset, recipient
                self._may_be_empty = bool(declared.empty) and declared.empty in header
                return self
            scan.out.append(ContentDelta(buffer.take(buffer.pos)))
        else:
            note: NoteKind | None = None if is_known or not declared.channel else "damaged_markup"
            self._mark(scan, "think" if route in declared.reasoning else "answer", note)
        emit = ReasoningDelta if route in declared.reasoning and not is_call else ContentDelta
        return Prose(messages.breaks, emit, buffer.offset, partial(Header, messages))

    def _mark(self, scan: Scan, kind: MarkerKind, why: NoteKind | None) -> None:
        raw = scan.buffer.take(scan.buffer.pos)
        scan.out.append(Marker(raw, self._offset, "", kind, note=Note(why, self._offset, raw) if why else None))

    def _call(self, scan: Scan) -> State | NeedData:
        buffer, messages, tools = scan.buffer, self._messages, scan.options.tools
        match = messages.calls.match(buffer.text, buffer.pos, buffer.finished)
        if isinstance(match, NeedData):
            return match
        name = self._recipient.removeprefix(messages.declared.namespace)
        is_tool = (
            name != self._recipient or not name or tools.meant(name) is not None
        )  # else it is built into the model
        if match and "empty" in messages.calls.options[match.lastindex][1] and not self._may_be_empty:
            match = None
        if match is None:
            is_cut = messages.calls.unfinished(buffer.text, buffer.pos) is not None
            return Rest(
                messages,
                "unknown_tool" if not is_tool else "cut_off_call" if is_cut else "malformed_call",
                self._offset,
            )
        opening, at = messages.calls.options[match.lastindex]
        if opening.shape.open_ended and not is_tool:
            return Rest(messages, "unknown_tool", self._offset)
        draft = Draft(
            scan, opening.shape, opening.wrapped or not opening.shape.form.opener, False, _FIRST, False, self._offset
        )
        return Wrapper(Rest(messages), draft).open(scan, opening, match, at, name_in(opening, match, at, tools) or name)


class Rest:
    """The rest of a message that is not prose: after its call, or all of a body that cannot be read."""

    __slots__ = ("_messages", "_offset", "_why")

    def __init__(self, messages: Messages, why: NoteKind = "stray_text", offset: int = -1) -> None:
        self._messages, self._why, self._offset = messages, why, offset

    def after_call(self, scan: Scan) -> State:
        self._offset = scan.buffer.hold(scan.buffer.pos)
        return self

    def give_back(self, scan: Scan, offset: int, remains_end: int) -> State:
        self._offset = offset
        return self

    def read(self, scan: Scan) -> State | NeedData:
        buffer, breaks = scan.buffer, self._messages.breaks
        text, pos = buffer.text, buffer.pos
        while (pos := breaks.find(text, pos)) >= 0:
            choice = breaks.at(text, pos, buffer.finished)
            if match := choice.match(text, pos, buffer.finished) if isinstance(choice, Choice) else choice:
                break
            pos += 1
        else:
            pos, match = len(text), None if buffer.finished else NEXT_DELTA
        buffer.move(pos)
        if isinstance(match, NeedData):
            return NEXT_DELTA
        raw = buffer.take(pos)
        scan.out.append(
            Marker(raw, self._offset, "", "dropped", note=Note(self._why, self._offset, raw) if raw.strip() else None)
        )
        return Header(self._messages, after_call=self._why == "stray_text")
