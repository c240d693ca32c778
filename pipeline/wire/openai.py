"""OpenAI's Chat Completions: chunks as server-sent events, and whole completions."""

import os
import time
from collections.abc import Iterable, Sequence

from msgspec import Struct

from pipeline.message import collect
from pipeline.wire.serial import Json, dumps
from stages.events import CallDelta, ContentDelta, Finished, Heartbeat, Message, ReasoningDelta, Step, ToolCall

_KEEP_ALIVE = b": keep-alive\n\n"
_TEXT = b'%b{"index":%d,"delta":{%b:%b},"finish_reason":null}]}\n\n'


class Extra(Struct):
    """More fields for a choice, at each of its levels. They win over the encoder's own."""

    choice: Json = {}
    message: Json = {}  # in a chunk, the delta
    calls: dict[int, Json] = {}  # by the call's index


class ChatEncoder:
    """Writes one streamed reply. Each method returns whole events, or no bytes if there is nothing to say.

    `fields` go on every chunk, and may be changed between steps.
    """

    def __init__(self, model: str, *, reasoning_field: str = "reasoning", fields: Json | None = None) -> None:
        self._identity = _identity(model)
        self._reasoning_field = reasoning_field
        self._text_fields = {ContentDelta: b'"content"', ReasoningDelta: dumps(reasoning_field)}
        self._begun: set[int] = set()
        self._finished: set[int] = set()
        self.set_fields(fields or {})

    def set_fields(self, fields: Json) -> None:
        """Replace the further top-level fields of the chunks to come. They may include `id`, `created` and `model`."""
        head = {**self._identity, **fields, "object": "chat.completion.chunk"}
        self._head = b"data: " + dumps(head)[:-1] + b',"choices":['

    def encode(self, step: Step, index: int = 0, extra: Extra | None = None) -> bytes:
        """The chunks for a step of choice `index`. `extra` goes on the last, which is an empty one if need be."""
        if len(step.events) == 1 and extra is None and index in self._begun:  # as most steps are
            only = step.events[0]
            if type(only) is ContentDelta or type(only) is ReasoningDelta:
                return _TEXT % (self._head, index, self._text_fields[type(only)], dumps(only.text))
        choices: list[Json] = []
        idle = b""
        for event in step.events:
            delta: Json = {}
            reason = None
            if type(event) is ContentDelta:
                delta["content"] = event.text
            elif type(event) is ReasoningDelta:
                delta[self._reasoning_field] = event.text
            elif isinstance(event, (ToolCall, CallDelta)):
                delta["tool_calls"] = [{"index": event.index, **_call(event, extra)}]
            elif type(event) is Finished:
                reason = event.reason
                self._finished.add(index)
            else:
                idle = _KEEP_ALIVE if type(event) is Heartbeat else idle
                continue
            choices.append({"index": index, "delta": delta, "finish_reason": reason})
        if extra is not None:
            choices = choices or [{"index": index, "delta": {}, "finish_reason": None}]
            choices[-1]["delta"].update(extra.message)
            choices[-1].update(extra.choice)
        if choices and index not in self._begun:
            self._begun.add(index)
            choices.insert(0, {"index": index, "delta": {"role": "assistant"}, "finish_reason": None})
        return b"".join([b"%b%b]}\n\n" % (self._head, dumps(choice)) for choice in choices]) or idle

    def keep_alive(self) -> bytes:
        return _KEEP_ALIVE

    def end(self, usage: Json | None = None) -> bytes:
        """What follows the last choice's finish. Pass `usage` only if the client asked for it.

        It is an error if the steps of any choice did not finish.
        """
        if not self._finished or self._begun != self._finished:
            return self.error("the output stopped before it was finished")
        counts = b"" if usage is None else b'%b],"usage":%b}\n\n' % (self._head, dumps(usage))
        return counts + b"data: [DONE]\n\n"

    def error(self, message: str, status: int = 500, fields: Json | None = None) -> bytes:
        """Ends a stream that failed, in place of `end`. Clients take a stream that merely stops for a whole one."""
        return b"data: %b\n\n" % dumps(chat_error(message, status, fields))


def completion(
    *choices: Message | Iterable[Step],
    model: str,
    usage: Json | None = None,
    reasoning_field: str = "reasoning",
    fields: Json | None = None,
    extras: Sequence[Extra] = (),
) -> Json:
    """A whole reply, from each choice's message or steps."""
    written = []
    for index, choice in enumerate(choices):
        whole = choice if isinstance(choice, Message) else collect(choice)
        extra = extras[index] if extras else Extra()
        message: Json = {"role": "assistant", "content": whole.content or None}
        if whole.reasoning:
            message[reasoning_field] = whole.reasoning
        if whole.tool_calls:
            message["tool_calls"] = [_call(call, extra) for call in whole.tool_calls]
        own = {"index": index, "message": message | extra.message, "logprobs": None}
        written.append({**own, "finish_reason": whole.finish_reason, **extra.choice})
    body = {**_identity(model), **(fields or {}), "object": "chat.completion", "choices": written}
    return body if usage is None else {**body, "usage": usage}


def chat_error(message: str, status: int = 500, fields: Json | None = None) -> Json:
    """The body of an error with this HTTP status. `fields`, such as `code` and `param`, go inside the error."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"type": kind, "param": None, "code": None, **(fields or {}), "message": message}}


def _identity(model: str) -> Json:
    return {"id": "chatcmpl-" + os.urandom(12).hex(), "created": int(time.time()), "model": model}


def _call(call: ToolCall | CallDelta, extra: Extra | None) -> Json:
    if call.name is None:  # the SDK would join a repeated id or name
        return {"function": {"arguments": call.arguments}}
    own = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return own if extra is None else own | extra.calls.get(call.index, {})
