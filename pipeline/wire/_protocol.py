"""What the gateway needs of a protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from attrs import frozen

from pipeline.serving.request import Request
from pipeline.serving.serial import Json
from pipeline.serving.updates import Update


class Reply(ABC):
    """One reply in the client's protocol. Each method gives the bytes to send now.

    A whole reply gives none until `end`. Only a streamed one is asked for `keep_alive` and `error`.
    """

    @abstractmethod
    def set_fields(self, fields: Json) -> None:
        """The top-level fields of the upstream's chunks have changed."""

    @abstractmethod
    def write(self, update: Update) -> bytes: ...

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def end(self, usage: Json | None) -> bytes:
        """`usage` is in the form of Chat Completions."""

    @abstractmethod
    def error(self, message: str, status: int, fields: Json | None) -> bytes:
        """In place of `end`. `fields` are those of an OpenAI error, such as `code`."""


@frozen(kw_only=True)
class Protocol:
    route: str
    read: Callable[[Any, str], tuple[Request, Reply]]  # from the body and the name of chat's reasoning field
    error: Callable[[str, int, Json | None], Json]  # the body of an HTTP error, from the arguments of `Reply.error`
    closes_calls: bool  # it says when a call is whole, so no client takes the start of one for all of it
