"""A reply in Anthropic's Messages."""

import os
from collections.abc import Iterable
from typing import Any

from pipeline.serving.request import Request, RequestError
from pipeline.serving.serial import Json, dumps, loads
from pipeline.wire._blocks import BlockEncoder, BlockReply, Opener, blocks_of, body_of, counts_of, named_event
from pipeline.wire._history import text_part
from pipeline.wire._messages_request import read_messages
from pipeline.wire._protocol import Protocol, Reply
from stages.events import ContentDelta, Message, ReasoningDelta, Step

_STOP_REASONS = {None: None, "stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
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
_DELTA_KINDS = {
    "text": b'"text_delta","text"',
    "thinking": b'"thinking_delta","thinking"',
    "tool_use": b'"input_json_delta","partial_json"',
}


class MessageEncoder(BlockEncoder):
    """Writes one streamed reply. Each method returns whole events, or no bytes if there is nothing to say."""

    def __init__(self, model: str, *, fields: Json | None = None) -> None:
        super().__init__()
        self._unsent = named_event("message_start", message=_shell(model) | (fields or {}))
        self._index, self._delta_kind = -1, b""

    def keep_alive(self) -> bytes:
        return self._start() + named_event("ping")

    def end(self, usage: Json | None = None, stop: Json | None = None, fields: Json | None = None) -> bytes:
        """What follows the last step. `stop` may replace `stop_reason` and `stop_sequence`.

        It is an error if the steps did not finish, or if a live call broke and `max_tokens` does not tell the client
        so: the SDK makes an input that looks whole out of open JSON.
        """
        if problem := self._problem():
            return self.error(problem)
        delta = {"stop_reason": _STOP_REASONS[self._reason], "stop_sequence": None, **(stop or {})}
        last = {**(fields or {}), "delta": delta, "usage": _NO_USAGE | (usage or {})}
        return self._start() + named_event("message_delta", **last) + named_event("message_stop")

    def error(self, message: str, status: int = 500) -> bytes:
        """Ends a stream that failed, in place of `end`."""
        return named_event("error", **message_error(message, status))

    def _start(self) -> bytes:
        start, self._unsent = self._unsent, b""
        return start

    def _begin_block(self, opener: Opener) -> bytes:
        block = _block(opener, "")
        self._index, self._delta_kind = self._index + 1, _DELTA_KINDS[block["type"]]
        return self._start() + named_event("content_block_start", index=self._index, content_block=block)

    def _extend_block(self, text: str) -> bytes:
        return _DELTA % (self._index, self._delta_kind, dumps(text))

    def _end_block(self, is_cut: bool) -> bytes:
        return named_event("content_block_stop", index=self._index)


def message(
    output: Message | Iterable[Step], *, model: str, usage: Json | None = None, fields: Json | None = None
) -> Json:
    """A whole reply. Steps give the blocks in the order of the stream, and a `Message` gives its calls last."""
    blocks, reason = blocks_of(output)
    content = [_block(block, body_of(block)) for block in blocks]
    own = {"content": content, "stop_reason": _STOP_REASONS[reason], "usage": _NO_USAGE | (usage or {})}
    return _shell(model) | own | (fields or {})


def message_error(message: str, status: int = 500) -> Json:
    """The body of an error with this HTTP status."""
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _shell(model: str) -> Json:
    identity = {"id": "msg_" + os.urandom(12).hex(), "type": "message", "role": "assistant", "model": model}
    return {**identity, "content": [], "stop_reason": None, "stop_sequence": None, "usage": _NO_USAGE}


def _block(opener: Opener, text: str) -> Json:
    if isinstance(opener, ContentDelta):
        return text_part(text)
    if isinstance(opener, ReasoningDelta):
        return {"type": "thinking", "thinking": text, "signature": ""}
    return {"type": "tool_use", "id": opener.id, "name": opener.name, "input": loads(text or "{}")}


class _MessagesReply(BlockReply):
    def __init__(self, request: Request) -> None:
        self._model, self._encoder = request.model, MessageEncoder(request.model)
        super().__init__(self._encoder, request.streamed)

    def end(self, usage: Json | None) -> bytes:
        counts = counts_of(usage)
        tokens = {"input_tokens": counts.prompt - counts.cached, "output_tokens": counts.completion}
        if counts.cached:  # Anthropic counts the cached part of a prompt apart from the rest
            tokens["cache_read_input_tokens"] = counts.cached
        stop: Json = {"stop_reason": "refusal"} if self._filtered or self._refused else {}
        if self._stop is not None:
            stop = {"stop_reason": "stop_sequence", "stop_sequence": self._stop}
        if self._streamed:
            return self._encoder.end(tokens, stop, self._fields)
        return dumps(message(self._steps, model=self._model, usage=tokens, fields=self._fields | stop))

    def error(self, message: str, status: int, fields: Json | None) -> bytes:
        return named_event("error", **_error(message, status, fields))


def _error(message: str, status: int, fields: Json | None) -> Json:
    if fields and fields.get("code") == "context_length_exceeded":
        message = f"prompt is too long: {message}"  # the words on which Claude Code shortens its history
    return message_error(message, status)


def _read(body: Any, reasoning_field: str) -> tuple[Request, Reply]:
    request = read_messages(body)
    if request.max_tokens is None:
        raise RequestError("max_tokens", "is required")
    return request, _MessagesReply(request)


MESSAGES = Protocol(route="/v1/messages", read=_read, error=_error, closes_calls=True)
