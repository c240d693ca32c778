"""Anthropic's Messages: server-sent events, and whole messages."""

import os
from collections.abc import Iterable
from itertools import groupby

from pipeline.message import collect
from pipeline.wire.serial import Json, dumps, loads
from stages.events import (
    CallAborted,
    CallDelta,
    ContentDelta,
    Event,
    Finished,
    Heartbeat,
    Message,
    ReasoningDelta,
    Step,
    ToolCall,
)

_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0}
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:%b}}\n\n'
_TEXT, _THINKING, _INPUT = b'"text_delta","text"', b'"thinking_delta","thinking"', b'"input_json_delta","partial_json"'


class MessageEncoder:
    """Writes one streamed reply. Each method returns whole events, or no bytes if there is nothing to say."""

    def __init__(self, model: str, *, fields: Json | None = None) -> None:
        self._start = _event("message_start", message=_shell(model) | (fields or {}))
        self._index = -1
        self._open: bytes | None = None  # the kind of delta that the open block takes
        self._reason: str | None = None
        self._aborted = False

    def encode(self, step: Step) -> bytes:
        data = b"".join([self._write(event) for event in step.events])
        return self._begin() + data if data else b""

    def keep_alive(self) -> bytes:
        return self._begin() + _event("ping")

    def end(self, usage: Json | None = None, stop: Json | None = None, fields: Json | None = None) -> bytes:
        """What follows the last step. `stop` may replace `stop_reason` and `stop_sequence`.

        It is an error if the steps did not finish, or if a live call broke and `max_tokens` does not tell the client
        so: the SDK makes an input that looks whole out of open JSON.
        """
        if self._reason is None:
            return self.error("the output stopped before it was finished")
        if self._aborted and self._reason != "length":
            return self.error("the model broke off a tool call that was already being sent")
        delta = {"stop_reason": _STOP_REASONS[self._reason], "stop_sequence": None, **(stop or {})}
        last = {**(fields or {}), "delta": delta, "usage": _NO_USAGE | (usage or {})}
        return self._begin() + _event("message_delta", **last) + _event("message_stop")

    def error(self, message: str, status: int = 500) -> bytes:
        """Ends a stream that failed, in place of `end`."""
        return _event("error", **message_error(message, status))

    def _begin(self) -> bytes:
        start, self._start = self._start, b""
        return start

    def _write(self, event: Event) -> bytes:
        if type(event) is ContentDelta:
            return (b"" if self._open is _TEXT else self._block(_TEXT, _text(""))) + self._delta(event.text)
        if type(event) is ReasoningDelta:
            return (b"" if self._open is _THINKING else self._block(_THINKING, _thinking(""))) + self._delta(event.text)
        if isinstance(event, (ToolCall, CallDelta)):
            start = b"" if event.name is None else self._block(_INPUT, _tool_use(event, {}))
            done = isinstance(event, ToolCall) or event.done
            return start + self._delta(event.arguments) + (self._close() if done else b"")
        if type(event) is CallAborted:
            self._aborted, self._open = True, None  # with no content_block_stop, on which a client may run it
        elif type(event) is Finished:
            self._reason = event.reason
            return self._close()
        return _event("ping") if type(event) is Heartbeat else b""

    def _block(self, kind: bytes, block: Json) -> bytes:
        stop = self._close()
        self._index, self._open = self._index + 1, kind
        return stop + _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, text: str) -> bytes:
        return _DELTA % (self._index, self._open, dumps(text))

    def _close(self) -> bytes:
        was_open, self._open = self._open, None
        return _event("content_block_stop", index=self._index) if was_open else b""


def message(
    output: Message | Iterable[Step], *, model: str, usage: Json | None = None, fields: Json | None = None
) -> Json:
    """A whole reply. Steps give the blocks in the order of the stream, and a `Message` gives its calls last."""
    events: list[Event]
    if isinstance(output, Message):
        whole, events = output, [ReasoningDelta(output.reasoning), ContentDelta(output.content), *output.tool_calls]
    else:
        events = [event for step in output for event in step.events]
        whole = collect([Step(tuple(events))])
    calls = iter(whole.tool_calls)
    blocks: list[Json] = []
    for kind, run in groupby(filter(_makes_block, events), type):
        if kind in (ReasoningDelta, ContentDelta):
            text = Step(tuple(run))
            blocks.append(_text(text.content) if kind is ContentDelta else _thinking(text.reasoning))
        else:
            blocks += [_tool_use(call, loads(call.arguments)) for _, call in zip(run, calls, strict=False)]
    own = {"content": blocks, "stop_reason": _STOP_REASONS[whole.finish_reason], "usage": _NO_USAGE | (usage or {})}
    return _shell(model) | own | (fields or {})


def message_error(message: str, status: int = 500) -> Json:
    """The body of an error with this HTTP status."""
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _makes_block(event: Event) -> bool:
    if isinstance(event, (ReasoningDelta, ContentDelta)):
        return bool(event.text)
    return type(event) is ToolCall or (type(event) is CallDelta and event.done)


def _shell(model: str) -> Json:
    identity = {"id": "msg_" + os.urandom(12).hex(), "type": "message", "role": "assistant", "model": model}
    return {**identity, "content": [], "stop_reason": None, "stop_sequence": None, "usage": _NO_USAGE}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _thinking(text: str) -> Json:
    return {"type": "thinking", "thinking": text, "signature": ""}


def _tool_use(call: ToolCall | CallDelta, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _event(kind: str, /, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps({"type": kind, **fields}))
