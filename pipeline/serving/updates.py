"""What a client is sent of a reply, and how Chat Completions words it."""

from collections.abc import Iterable
from typing import TypeAlias

from msgspec import Struct

from pipeline.serving.serial import Json, loads
from stages.events import CallAborted, CallDelta, ContentDelta, Event, Message, ReasoningDelta, Step, ToolCall

CallEvent: TypeAlias = ToolCall | CallDelta | CallAborted


class Extra(Struct):
    """More fields for a choice, at each of its levels. They win over the encoder's own."""

    choice: Json = {}
    message: Json = {}  # in a chunk, the delta
    calls: dict[int | str, Json] = {}  # by the call's index, or by its id


class Update(Struct):
    """More of the choice with this `index`."""

    index: int
    step: Step
    extra: Extra | None = None
    stop: str | None = None  # the client's stop string that ended it


def completes_a_call(event: Event) -> bool:
    return type(event) is ToolCall or (type(event) is CallDelta and event.done)


def chat_delta(events: Iterable[Event], reasoning_field: str, extra: Extra | None = None) -> Json:
    """The text and calls among these events, as one delta. The SDK takes a call's index only once in it."""
    delta: Json = {}
    calls: dict[int, Json] = {}
    for event in events:
        if type(event) is ContentDelta or type(event) is ReasoningDelta:
            field = "content" if type(event) is ContentDelta else reasoning_field
            delta[field] = delta.get(field, "") + event.text
        elif type(event) is CallDelta and event.index in calls:
            calls[event.index]["function"]["arguments"] += event.arguments
        elif isinstance(event, (ToolCall, CallDelta)):
            calls[event.index] = {"index": event.index, **_chat_call(event, extra)}
    return delta | {"tool_calls": list(calls.values())} if calls else delta


def chat_message(whole: Message, reasoning_field: str, extra: Extra | None) -> Json:
    """The same for a whole reply, less its role."""
    message: Json = {"content": whole.content or None}
    if whole.reasoning:
        message[reasoning_field] = whole.reasoning
    if whole.tool_calls:
        message["tool_calls"] = [_chat_call(call, extra) for call in whole.tool_calls]
    return message


def _chat_call(call: ToolCall | CallDelta, extra: Extra | None) -> Json:
    if call.id is None or call.name is None:  # the SDK would join a repeated id or name
        return {"function": {"arguments": call.arguments}}
    fields = (extra.calls.get(call.id) or extra.calls.get(call.index) or {}) if extra else {}
    if fields.get("type") == "custom":
        return {"id": call.id, "custom": {"name": call.name, "input": free_text(call.arguments)}, **fields}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}, **fields}


def free_text(arguments: str) -> str:
    """A custom tool's input: the one string that the model gave, under any key, or else its arguments as written."""
    match list(loads(arguments).values()):
        case [str(only)]:
            return only
    return arguments


def merge(into: Json, more: Json, join_text: bool = False) -> None:
    """Add the fields of a later chunk, as a client that joins a stream would."""
    for name, value in more.items():
        old = into.get(name)
        if isinstance(old, list) and isinstance(value, list):
            old += value
        elif isinstance(old, dict) and isinstance(value, dict):
            merge(old, value, join_text)
        elif join_text and isinstance(old, str) and isinstance(value, str):
            into[name] = old + value
        elif value is not None or name not in into:
            into[name] = value
