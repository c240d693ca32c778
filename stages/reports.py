"""What the scanner reports, and what the deferral stage sends to the tool-call lane. All of it is plain data.

The scanner cuts the output into `ReasoningDelta`, `ContentDelta`, `Marker` and `Attempt`. Their text, joined, is the
output. The other items here stand for no text of their own.
"""

from typing import Final, Literal, TypeAlias

from stages.dialects import Form
from stages.events import ContentDelta, Note, NoteKind, ReasoningDelta
from stages.mentions import Mention, Setting

MarkerKind: TypeAlias = Literal[
    "think",  # reasoning starts
    "answer",  # the answer starts: with the output, or at a message's header
    "closer",  # a think closer in reasoning. With no `mention`, the answer starts
    "unknown",  # no text: what follows is scanned as reasoning, but nobody said that it is
    "stray",  # a think closer in the answer
    "discard",  # markup with no meaning
    "empty",  # a wrapper with no call
    "result",  # the start of a tool's result
    "end",  # the stop tokens, if there are any. The `Finish` comes next
]

Notation: TypeAlias = Literal[
    "text",  # raw text, which the schema types
    "string",  # raw text that is a string, unless the schema allows none
    "quoted",  # the same, in a format where that is no slip
    "json",  # text that its markup says is JSON
    "literal",  # strict JSON, which the scanner has checked
    "elements",  # raw text that may have `children`
    "list",  # no text: its `children` are elements of one name
]


class Marker:
    """Markup outside calls. The deferral stage drops it, or turns it back into text."""

    def __init__(self, kind: MarkerKind, raw: str, offset: int, setting: Setting) -> None:
        self.kind, self.raw, self.offset, self.setting = kind, raw, offset, setting
        self.mention: Mention = ""  # what suggests that the model only talks about it
        self.is_alone = False  # on its line
        self.why: NoteKind | None = None  # the note that it leaves if it is dropped

    def __repr__(self) -> str:
        return f"Marker({self.kind!r}, {self.raw!r})"


class CallSpan:
    """The base of all that the tool-call lane takes. Its subclasses are internal: a stage passes them on."""


class Opened(CallSpan):
    """A call has begun. It is reported once the name is known, and an `Attempt` or a `Withdrawn` follows it."""

    def __init__(self, offset: int, setting: Setting, form: Form, bare: bool) -> None:
        self.offset, self.setting, self.form = offset, setting, form
        self.bare = bare  # it has no reserved marker of the model's own family
        self.is_sibling = False  # it follows another call in one wrapper
        self.is_live = False  # its parts are reported as they come
        self.is_too_deep = False
        self.name = ""
        self.id = ""


class Argument(CallSpan):
    """One argument. `text` is its value, which began at `offset`. In a live call it is also sent when it ends."""

    def __init__(self, name: str, notation: Notation, offset: int, text: str) -> None:
        self.name = name
        self.notation = notation
        self.offset = offset
        self.text = text
        self.children: list[Argument] = _NO_CHILDREN  # the elements inside it


_NO_CHILDREN: Final[list[Argument]] = []


class Attempt(CallSpan):
    """All of one call, with the markup around it. If it cannot be returned, `failure` says why."""

    def __init__(
        self, head: Opened, raw: str, failure: NoteKind | None, arguments: list[Argument], notes: list[Note]
    ) -> None:
        self.head, self.raw, self.failure, self.arguments = head, raw, failure, arguments
        self.notes = notes  # they count only if the call does

    def __repr__(self) -> str:
        return f"Attempt({self.raw!r})"


class Key(CallSpan):
    """In a live call, the start of an argument. `Piece`s of its value may follow."""

    def __init__(self, name: str, notation: Notation) -> None:
        self.name, self.notation = name, notation


class Piece(CallSpan):
    def __init__(self, text: str) -> None:
        self.text = text


class Withdrawn(CallSpan):
    """A call that was opened turned out to be text."""

    def __init__(self, head: Opened) -> None:
        self.head = head


class Unreturned(CallSpan):
    """Calls that do not run, to be parsed for a note."""

    def __init__(self, kind: NoteKind, attempts: list[Attempt], raw: str) -> None:
        self.kind, self.attempts, self.raw = kind, attempts, raw


def raw_text(item: object) -> str:
    """The part of the output that an item from the scanner stands for."""
    if isinstance(item, (Marker, Attempt)):
        return item.raw
    return item.text if isinstance(item, (ReasoningDelta, ContentDelta)) else ""
