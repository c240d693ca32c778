"""What stages send each other and a reader never sees.

The scanner cuts the output into `ReasoningDelta`, `ContentDelta` and the spans here. The `text` of the first two and
the `raw` of the rest, joined, are the output.
"""

from collections.abc import Callable
from typing import Literal, TypeAlias

from msgspec import Struct

from stages.events import ContentDelta, Event, Note, NoteKind, ReasoningDelta, Span

# How a value is written: as bare text that its schema types, as text that is a string whatever it looks like, as
# text that is said to be JSON, or as a literal that the scanner has checked.
Notation: TypeAlias = Literal["text", "string", "json", "literal"]

Reason: TypeAlias = Literal["stop", "length"]


class Token(str):
    """A delta that the model wrote as one token of its vocabulary, such as the real `</think>`."""

    __slots__ = ()


class Finish(Struct, frozen=True, gc=False):
    """The end of the output, with its last `text` if there is any. Every stage gets one, and must pass it on."""

    reason: Reason = "stop"
    text: str = ""
    stated: bool = True  # false if nobody said how the output ended, so that it may have been cut
    spans: tuple[Span, ...] = ()  # the deferral stage adds these, for the message

    def __post_init__(self) -> None:
        if self.reason not in ("stop", "length"):
            raise ValueError(
                f"unknown finish {self.reason!r}: pass 'stop' if the model ended its turn, or 'length' if it was cut"
            )
        if not isinstance(self.text, str):
            raise TypeError(f"the last text must be str, not {type(self.text).__name__}: decode it first")


class Raw(Struct, frozen=True, gc=False):
    raw: str


class Mark(Raw, frozen=True):
    """Markup outside calls, or with no text a point that the deferral stage must know of."""

    kind: Literal["dropped", "reasoning_ended", "not_a_call", "code_closed", "code_lapsed"]
    note: Note | None = None


class CallSpan(Raw, frozen=True):
    """The base of the spans that belong to calls."""


class CallOpened(CallSpan, frozen=True):
    offset: int
    name: str
    id: str | None
    new_id: Callable[[], str]
    inside: Literal["answer", "reasoning", "code"]
    live: bool
    drops_space: bool


class Key(CallSpan, frozen=True):
    """In a live call, the start of an argument. `Piece`s of its value may follow."""

    name: str
    notation: Notation


class Piece(CallSpan, frozen=True):
    pass


class Argument(CallSpan, frozen=True):
    """The end of an argument. `text` is all of its value, which began at `offset`; a literal's is strict JSON."""

    name: str
    notation: Notation
    offset: int
    text: str


class Markup(CallSpan, frozen=True):
    """Markup in or around a call. Its note counts only if the call does."""

    note: Note | None = None


class CallClosed(CallSpan, frozen=True):
    id: str | None = None


class CallBroken(CallSpan, frozen=True):
    """The end of a call that cannot be returned, which may not have got as far as a `CallOpened`."""

    offset: int
    why: NoteKind


class Stranded(Struct, frozen=True):
    """Calls that stay reasoning, to be parsed for a note."""

    spans: tuple[CallSpan, ...]
    offset: int
    raw: str


class Boundary(Struct, frozen=True, gc=False):
    """The text leaves a lane here: flush what you hold. With `drops_space`, blanks before it may be markup."""

    drops_space: bool = False


class ReasoningBoundary(Boundary, frozen=True):
    pass


class ContentBoundary(Boundary, frozen=True):
    pass


# All that the built-in stages take or send. A stage of the user's may add types of its own.
Item: TypeAlias = str | Event | Raw | Stranded | Boundary | Finish


def raw_text(item: object) -> str:
    """The part of the output that an item from the scanner stands for."""
    if isinstance(item, Raw):
        return item.raw
    return item.text if isinstance(item, (ReasoningDelta, ContentDelta)) else ""
