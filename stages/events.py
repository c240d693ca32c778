"""What a reader gets: events, the steps that carry them, and the message that they add up to."""

import json
from typing import Any, Literal, TypeAlias

from msgspec import Struct

FinishReason: TypeAlias = Literal["stop", "tool_calls", "length"]

NoteKind: TypeAlias = Literal[
    "quoted_call",
    "stranded_call",
    "cut_off_call",
    "malformed_call",
    "missing_call",
    "unknown_tool",
    "unknown_message",
    "empty_wrapper",
    "stray_opener",
    "stray_closer",
    "stray_text",
    "missing_opener",
    "missing_closer",
    "damaged_markup",
    "repaired_json",
    "duplicate_key",
    "nested_arguments",
    "type_mismatch",
    "omitted_argument",
    "unclosed_reasoning",
    "call_in_reasoning",
    "bare_call",
    "undeclared_argument",
    "missing_argument",
    "invented_result",
    "repaired_name",
    "repaired_envelope",
    "ambiguous_call",
    "repaired_type",
    "withheld_call",
    "withheld_text",
    "unknown_family",
]

# What the characters from `start` to `end` of the output were: (kind, start, end).
Span: TypeAlias = tuple[Literal["reasoning", "content", "call", "markup"], int, int]


class Event(Struct, frozen=True, tag=True, tag_field="event"):
    """The base of all that a step carries. Subclass it for an event of your own.

    msgspec writes the name of the class as the field "event", and reads it back given `AnyEvent` as the type.
    """


class ReasoningDelta(Event, frozen=True, gc=False):
    """More reasoning."""

    text: str


class ContentDelta(Event, frozen=True, gc=False):
    """More of the answer."""

    text: str


class ReasoningEnded(Event, frozen=True, gc=False):
    """Reasoning is over, or the output has shown that it has none. It comes at most once."""


class ToolCall(Event, frozen=True, gc=False):
    """A whole call. `arguments` is the text of a strict JSON object, and `index` counts the stream's calls from 0."""

    index: int
    id: str
    name: str
    arguments: str

    @property
    def parsed_arguments(self) -> dict[str, Any]:
        """The arguments as a new dict."""
        parsed: dict[str, Any] = json.loads(self.arguments)
        return parsed

    def to_dict(self, *, parsed_arguments: bool = False) -> dict[str, Any]:
        """The call as Chat Completions writes it."""
        arguments = self.parsed_arguments if parsed_arguments else self.arguments
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": arguments}}


class CallDelta(Event, frozen=True, gc=False):
    """A fragment of a live call. Only the first has `id` and `name`, and only the last is `done`."""

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None
    done: bool = False


class CallAborted(Event, frozen=True, gc=False):
    """A live call broke. Its JSON is never closed, and it must not be run."""

    index: int


class Note(Event, frozen=True, gc=False):
    """Something was repaired, dropped or ruled a quotation: `raw`, which starts `offset` characters into the output.

    `failed` says that the model made a call here, and that it could not be returned. `tool` is the name that it gave,
    if that could be read.
    """

    kind: NoteKind
    offset: int
    raw: str
    calls: tuple[ToolCall, ...] = ()
    failed: bool = False
    tool: str = ""


class Heartbeat(Event, frozen=True, gc=False):
    """A stream that asked for heartbeats has had nothing else to say for that long."""


class Finished(Event, frozen=True, gc=False):
    """The last event of a stream that did not fail. It is compared and shown by its reason alone."""

    reason: FinishReason
    spans: tuple[Span, ...] = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is Finished and other.reason == self.reason

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.reason)

    def __repr__(self) -> str:
        return f"Finished(reason={self.reason!r})"


AnyEvent: TypeAlias = (
    ReasoningDelta | ContentDelta | ReasoningEnded | ToolCall | CallDelta | CallAborted | Note | Heartbeat | Finished
)


class Step(Struct, frozen=True, gc=False):
    """What one delta released, in source order. It is empty while text is held."""

    events: tuple[Event, ...] = ()

    @property
    def reasoning(self) -> str:
        return "".join([event.text for event in self.events if type(event) is ReasoningDelta])

    @property
    def content(self) -> str:
        return "".join([event.text for event in self.events if type(event) is ContentDelta])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that came whole. With live arguments, read `call_deltas`."""
        return [event for event in self.events if isinstance(event, ToolCall)]

    @property
    def call_deltas(self) -> list[CallDelta]:
        """Every call as fragments. One that came whole, as a held call does, is a single fragment that is `done`."""
        return [
            event
            if isinstance(event, CallDelta)
            else CallDelta(event.index, event.arguments, event.id, event.name, True)
            for event in self.events
            if isinstance(event, (ToolCall, CallDelta))
        ]

    @property
    def notes(self) -> list[Note]:
        return [event for event in self.events if type(event) is Note]

    @property
    def finish_reason(self) -> FinishReason | None:
        return next((event.reason for event in self.events if type(event) is Finished), None)


class Message(Struct, frozen=True):
    """A whole turn. Its `spans` say where each part stood in the output. It is compared and shown without them."""

    reasoning: str
    content: str
    tool_calls: list[ToolCall]
    finish_reason: FinishReason
    notes: list[Note]
    events: list[Event] = []  # those of the user's own classes
    spans: tuple[Span, ...] = ()

    def to_dict(self, *, reasoning_field: str = "reasoning_content", parsed_arguments: bool = False) -> dict[str, Any]:
        """An assistant message for the next request. A chat template, unlike a server, wants `parsed_arguments`."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message[reasoning_field] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [call.to_dict(parsed_arguments=parsed_arguments) for call in self.tool_calls]
        return message

    def _parts(self) -> dict[str, object]:
        names = ("reasoning", "content", "tool_calls", "finish_reason", "notes", *(["events"] if self.events else []))
        return {name: getattr(self, name) for name in names}

    def __eq__(self, other: object) -> bool:
        return type(other) is Message and other._parts() == self._parts()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"Message({', '.join(f'{name}={part!r}' for name, part in self._parts().items())})"
