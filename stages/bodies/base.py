"""What the scanner asks of a body."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from attrs import frozen

from stages.events import NoteKind
from stages.reading.cursor import Reader
from stages.reading.patterns import Pattern

if TYPE_CHECKING:
    from stages.dialects.declaration import Call, Form
    from stages.reading.block import Block


class Broken(Exception):
    """The call that is being read cannot be whole."""

    def __init__(self, why: NoteKind) -> None:
        self.why = why


class Body(ABC):
    __slots__ = ()
    holds_name: ClassVar[bool] = False  # the tool's name is in the body, not the head
    ends_itself: ClassVar[bool] = True  # it needs no marker after it

    @abstractmethod
    def starts(self, call: Call, form: Form) -> list[Pattern]:
        """The beginnings that show this body, and not prose, to follow a head."""

    @abstractmethod
    def reader(self, call: Call, form: Form) -> Callable[[Block], Reader[None]]:
        """What reads the body. It leaves the cursor after the last argument, or raises `Broken`."""


@frozen
class Nothing(Body):
    """No arguments: the head is the whole call."""

    def starts(self, call: Call, form: Form) -> list[Pattern]:
        return [()]

    def reader(self, call: Call, form: Form) -> Callable[[Block], Reader[None]]:
        return _read_nothing


def _read_nothing(block: Block) -> Reader[None]:
    yield from ()


def unquote(name: str) -> str:
    """A name or key without the blanks and quotes that models put around it."""
    name = name.strip()
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'" else name
