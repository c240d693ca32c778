"""The call that is being read. A body's reader fills it in."""

from typing import Protocol

from stages.events import Note, NoteKind
from stages.items import Argument, Key, Notation, Opened, Setting
from stages.scanner._buffer import Buffer
from stages.scanner._frames import Shape
from stages.scanner._patterns import Match
from stages.scanner._scan import Scan
from stages.scanner._waiting import NeedData
from stages.values.schema import Schema


class Broken(Exception):
    """The call cannot be read any further. With no `why`, it was something else, such as plain JSON."""

    def __init__(self, why: NoteKind | None) -> None:
        self.why = why


class BodyReader(Protocol):
    def read(self, buffer: Buffer, /) -> NeedData | None:
        """Read on. None means that the buffer is after the last argument. Raises `Broken`."""


class Draft:
    __slots__ = (
        "arguments",
        "bare",
        "failure",
        "followers",
        "gap",
        "id",
        "in_reasoning",
        "live",
        "looked_ahead",
        "name",
        "notes",
        "offset",
        "scan",
        "setting",
        "shape",
        "sibling",
        "wrapped",
    )

    def __init__(
        self, scan: Scan, shape: Shape, wrapped: bool, bare: bool, setting: Setting, in_reasoning: bool, offset: int
    ) -> None:
        self.scan, self.shape, self.wrapped, self.bare = scan, shape, wrapped, bare
        self.setting, self.in_reasoning, self.offset = setting, in_reasoning, offset
        self.gap = self.name = ""
        self.id: str | None = None
        self.arguments: list[Argument] = []
        self.notes: list[Note] = []
        self.failure: NoteKind | None = None  # it is broken, but its end can still be found
        self.followers: Match | None = None  # what follows the arguments, if their reader had to look
        self.looked_ahead = False  # and whether it searched the rest of the output for leftover closers
        self.live = False
        self.sibling = False  # it follows another call in one list

    @property
    def schema(self) -> Schema:
        return self.scan.options.tools.schema(self.name)

    @property
    def must_be_offered(self) -> bool:
        """Only its wrapper can show that a call to an unknown tool is a call, and not in reasoning."""
        thinking = self.in_reasoning and self.scan.options.start != "unknown"
        return self.bare or thinking or not self.wrapped or self.shape.is_repair

    def named(self, name: str, offset: int) -> None:
        """The call's name has been read."""
        options, form = self.scan.options, self.shape.form
        if not options.tools.offers(name):
            if meant := options.tools.meant(name):
                self.note("repaired_name", offset, self.scan.buffer.since(offset))
                name = meant
            elif self.sibling and self.must_be_offered:
                self.failure = "unknown_tool"
            elif self.must_be_offered:
                raise Broken(None)
        self.name = name
        self.live = options.live and not (self.in_reasoning or form.plain or form.atomic)
        if self.live or self.in_reasoning:
            self.scan.out.append(Opened(self.offset, self.gap, self.setting, form, self.bare, name, self.id))

    def key(self, name: str, notation: Notation) -> None:
        """An argument's value starts."""
        if self.live:
            self.scan.out.append(Key(name, notation))

    def add(self, argument: Argument) -> None:
        self.arguments.append(argument)
        if self.live:
            self.scan.out.append(argument)

    def note(self, kind: NoteKind, offset: int, raw: str) -> None:
        self.notes.append(Note(kind, offset, raw))


def unquote(name: str) -> str:
    """A name or key without the blanks and quotes that models put around it."""
    name = name.strip()
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'" else name
