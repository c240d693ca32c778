"""What a client is sent of a reply, before any protocol has worded it."""

from msgspec import Struct

from pipeline.serving.serial import Json
from stages.events import CallDelta, Step, ToolCall


class Extra(Struct):
    """More fields for a choice, at each of its levels. They win over the encoder's own."""

    choice: Json = {}
    message: Json = {}  # in a chunk, the delta
    calls: dict[int, Json] = {}  # by the call's index


class Update(Struct):
    """More of the choice with this `index`."""

    index: int
    step: Step
    extra: Extra | None = None
    stop: str | None = None  # the client's stop string that ended it


def chat_call(call: ToolCall | CallDelta, extra: Extra | None) -> Json:
    """A call, or a fragment of one, as Chat Completions writes it."""
    if call.name is None:  # the SDK would join a repeated id or name
        return {"function": {"arguments": call.arguments}}
    own = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return own if extra is None else own | extra.calls.get(call.index, {})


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
