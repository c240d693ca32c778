"""The call that is being read. A body's reader fills it in through its methods, and its name is checked here."""

import re
from typing import Final

from stages.events import Note, NoteKind
from stages.reports import Argument, Attempt, Key, Notation, Opened, Withdrawn
from stages.scanner._buffer import Buffer
from stages.scanner._closing import Closing
from stages.scanner._scan import Scan, State
from stages.syntax.bodies import KNOWN_KEYS
from stages.syntax.choice import Match, Option
from stages.syntax.forms import Opening, Shape
from stages.syntax.wait import Wait
from stages.tools import Tools
from stages.values.schema import Schema

_NAME: Final = re.compile(r"(?=.*[^\W\d])[\w@$](?:[\w.:/@$+-]*\w)?")


class Broken(Exception):
    """The call cannot be read any further. With no `why`, it was something else, such as plain JSON."""

    def __init__(self, why: NoteKind | None) -> None:
        self.why = why


class Reader:
    """Reads one kind of body. This one is for a call that has none."""

    closing: Closing | None = None  # what follows the arguments, if the reader had to look
    # The offset from which a call that broke is read again. A string or raw value may have swallowed real markers.
    unsure_from = -1

    def read(self, buffer: Buffer) -> Wait | None:
        """Read on. None means that the buffer is after the last argument. Raises `Broken`."""
        return None


class OpenCall:
    """The buffer holds its text from `head.offset`."""

    def __init__(self, scan: Scan, shape: Shape, wrapped: bool, head: Opened, addressed: str = "") -> None:
        self.scan, self.shape, self.wrapped, self.head = scan, shape, wrapped, head
        self.followers = shape.followers(wrapped)
        self.addressed = addressed  # the tool that a message's header named
        self.arguments: list[Argument] = []
        self.notes: list[Note] = []
        self.failure: NoteKind | None = None  # it is broken, but its end can still be found

    def schema(self) -> Schema:
        return self.scan.tools.schema(self.head.name)

    def closing(self) -> Closing | Wait:
        """What stands at `pos`, if the arguments end there."""
        buffer, followers = self.scan.buffer, self.followers
        match = followers.match(buffer.text, buffer.pos, buffer.finished)
        assert match is not None  # the last option fits anything
        return match if isinstance(match, Wait) else Closing(followers.option(match), match)

    def must_be_offered(self) -> bool:
        """Only its wrapper can show that a call to an unknown tool is a call, and not in reasoning."""
        is_plain = self.head.bare or self.shape.is_plain
        return is_plain or self.scan.is_surely_thinking() or not self.wrapped or self.shape.is_repair

    def named(self, name: str, offset: int) -> None:
        """The call's name has been read."""
        scan, head, shape = self.scan, self.head, self.shape
        if name not in scan.tools.names:
            if meant := scan.tools.meant(name):
                self.note("repaired_name", offset, scan.buffer.since(offset))
                name = meant
            elif self.must_be_offered():
                if not (head.is_sibling and (shape.is_atomic or shape.is_list)):
                    raise Broken(None)
                self.fail("unknown_tool")  # in a list it fails alone
        if self.addressed and name not in (self.addressed, scan.tools.meant(self.addressed)):
            self.fail("ambiguous_call")
        head.name = name
        head.is_live = scan.options.live and not (scan.thinking or shape.is_plain or shape.is_atomic or self.failure)
        scan.out.append(head)

    def key(self, name: str, notation: Notation) -> None:
        """An argument's value starts."""
        if self.head.is_live:
            self.scan.out.append(Key(name, notation))

    def add(self, argument: Argument) -> None:
        self.arguments.append(argument)
        if self.head.is_live:
            self.scan.out.append(argument)

    def note(self, kind: NoteKind, offset: int, raw: str) -> None:
        self.notes.append(Note(kind, offset, raw))

    def fail(self, why: NoteKind) -> None:
        self.failure = why if why == "cut_off_call" else self.failure or why

    def passed_depth(self) -> None:
        """It is nested past the limit. That is an error only if it is a real call, so the tool-call stage raises it."""
        self.head.is_too_deep = True

    def attempt(self) -> Attempt:
        """All that has been read, up to `pos`."""
        if (
            self.notes
            and not self.scan.tools.offers(self.head.name)
            and any(each.kind == "damaged_markup" for each in self.notes)
        ):
            self.fail("malformed_call")  # the name may be part of the damage
        return Attempt(self.head, self.scan.buffer.since(self.head.offset), self.failure, self.arguments, self.notes)

    def report(self) -> State:
        """It ends at `pos`, and prose goes on."""
        scan = self.scan
        scan.out.append(self.attempt())
        scan.buffer.release()
        scan.blocks.skip(scan.buffer.base + scan.buffer.pos, self.head.setting.line())
        scan.has_called = True
        return scan.prose

    def give_back(self, why: NoteKind | None) -> State:
        """It was no call, and is read again as prose. No other call is looked for before `pos`."""
        scan, buffer, head = self.scan, self.scan.buffer, self.head
        why = why or (None if head.form.plain else "stray_opener")
        scan.out.append(Withdrawn(head))
        if why is not None:
            scan.out.append(Note(why, head.offset, buffer.since(head.offset), (), False, head.name))
        scan.quiet_until = max(scan.quiet_until, buffer.offset())
        buffer.rewind(head.offset)
        buffer.release()
        scan.pass_text(min(buffer.pos + 1, len(buffer.text)))
        return scan.prose


def unquote(name: str) -> str:
    """A name or key without the blanks and quotes that models put around it."""
    name = name.strip()
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'" else name


def could_be_offered(name: str, tools: Tools) -> bool:
    """Whether a name, or the start of one, may be an offered tool's. Only its case or a prefix may be wrong."""
    rest = name.strip().strip("\"'").strip().removeprefix("functions.")
    readings = {name, rest, rest.lower(), rest.partition(":")[0] or rest}
    return "functions.".startswith(rest) or tools.offers_starting(readings)


def name_in(option: Option, match: Match, tools: Tools) -> str:
    """The tool that an opening names, if its name comes that early."""
    at = option.at
    group = at.name or at.offered or at.id
    if not group:
        return ""
    opening: Opening = option.label
    name_of = opening.shape.name_of
    name: str = match[group] if name_of is None else name_of(match[group])
    return name if name in tools.names or name in tools else unquote(name)


def accepted_name(option: Option, match: Match, tools: Tools, must_be_offered: bool) -> str | None:
    """The same, or None if that could be no tool's name, so that the opening is text."""
    name, at = name_in(option, match, tools), option.at
    opening: Opening = option.label
    if at.key and match[at.key] not in KNOWN_KEYS and match[at.key] not in tools.schema(name).keys:
        return None
    if name in tools.names or not (name or at.name or at.id):
        return name
    if opening.shape.form.plain or not opening.wrapped:
        return name if could_be_offered(name, tools) and tools.meant(name) else None
    is_only_an_id = not at.name and name in (match[at.id][: len(name)], match[at.id][-len(name) :])
    is_readable = not (must_be_offered or opening.damaged or is_only_an_id) and _NAME.fullmatch(name) is not None
    return name if is_readable or tools.meant(name) else None
