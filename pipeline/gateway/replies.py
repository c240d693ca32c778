"""A reply in the client's protocol. A whole one is the same pieces as a streamed one, joined."""

from typing import Any, Protocol

from pipeline import wire
from pipeline.gateway.choice import Piece, merge
from pipeline.gateway.failure import Failure
from pipeline.gateway.turn import Turn
from pipeline.wire.serial import Json
from stages.events import Step

_CHAT_ONLY = frozenset(["id", "object", "created", "model", "usage"])
# Fields of the upstream's that would replace those of an Anthropic message or event.
_NOT_FOR_MESSAGES = _CHAT_ONLY | {"type", "role", "content", "stop_reason", "stop_sequence", "finish_reason"}


class Reply(Protocol):
    """Each method gives what to send now."""

    def set_fields(self, fields: Json) -> None:
        """The top-level fields of the upstream's chunks have changed."""

    def write(self, piece: Piece) -> bytes: ...

    def end(self, usage: Json | None) -> bytes: ...


class StreamedReply(Reply, Protocol):
    def keep_alive(self) -> bytes: ...

    def error(self, failure: Failure) -> bytes: ...


class ChatStream:
    def __init__(self, turn: Turn, reasoning_field: str) -> None:
        self._encoder = wire.ChatEncoder(turn.model, reasoning_field=reasoning_field)
        self._wants_usage = turn.stream_options.get("include_usage")
        self.set_fields, self.keep_alive = self._encoder.set_fields, self._encoder.keep_alive

    def write(self, piece: Piece) -> bytes:
        return self._encoder.encode(piece.step, piece.index, piece.extra)

    def end(self, usage: Json | None) -> bytes:
        return self._encoder.end(usage if self._wants_usage else None)

    def error(self, failure: Failure) -> bytes:
        return self._encoder.error(failure.message, failure.status, failure.fields)


class ChatWhole:
    def __init__(self, turn: Turn, reasoning_field: str) -> None:
        self._model, self._reasoning_field = turn.model, reasoning_field
        self._fields: Json = {}
        self._choices: dict[int, tuple[list[Step], wire.Extra]] = {}

    def set_fields(self, fields: Json) -> None:
        self._fields |= fields

    def write(self, piece: Piece) -> bytes:
        if piece.index not in self._choices:
            self._choices[piece.index] = ([], wire.Extra())
        steps, extra = self._choices[piece.index]
        steps.append(piece.step)
        if piece.extra is not None:
            merge(extra.choice, piece.extra.choice)
            merge(extra.message, piece.extra.message, join_text=True)
            extra.calls |= piece.extra.calls
        return b""

    def end(self, usage: Json | None) -> bytes:
        choices = [self._choices[index] for index in sorted(self._choices)]
        completion = wire.completion(
            *[steps for steps, _ in choices],
            extras=[extra for _, extra in choices],
            model=self._model,
            usage=usage,
            reasoning_field=self._reasoning_field,
            fields=self._fields,
        )
        return wire.dumps(completion)


class _Messages:
    """What an Anthropic reply says only at its end."""

    def __init__(self) -> None:
        self._fields: Json = {}
        self._stop: Json = {}

    def set_fields(self, fields: Json) -> None:
        self._fields |= _for_messages(fields)

    def _notice(self, piece: Piece) -> None:
        if piece.extra is not None:
            merge(self._fields, _for_messages(piece.extra.choice))
            if piece.extra.choice.get("finish_reason") == "content_filter":
                self._stop = {"stop_reason": "refusal"}
        if piece.stop is not None and piece.step.finish_reason == "stop":
            self._stop = {"stop_reason": "stop_sequence", "stop_sequence": piece.stop}


class MessagesStream(_Messages):
    def __init__(self, turn: Turn) -> None:
        super().__init__()
        self._encoder = wire.MessageEncoder(turn.model)
        self.keep_alive = self._encoder.keep_alive

    def write(self, piece: Piece) -> bytes:
        self._notice(piece)
        return self._encoder.encode(piece.step)

    def end(self, usage: Json | None) -> bytes:
        return self._encoder.end(_tokens(usage or {}), self._stop, self._fields)

    def error(self, failure: Failure) -> bytes:
        return self._encoder.error(failure.message, failure.status)


class MessagesWhole(_Messages):
    def __init__(self, turn: Turn) -> None:
        super().__init__()
        self._model = turn.model
        self._steps: list[Step] = []

    def write(self, piece: Piece) -> bytes:
        self._notice(piece)
        self._steps.append(piece.step)
        return b""

    def end(self, usage: Json | None) -> bytes:
        fields = self._fields | self._stop
        return wire.dumps(wire.message(self._steps, model=self._model, usage=_tokens(usage or {}), fields=fields))


def _for_messages(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name not in _NOT_FOR_MESSAGES and value is not None}


def _tokens(usage: Json) -> Json:
    """Anthropic counts the cached part of a prompt apart from the rest."""
    cached = _count(usage.get("prompt_tokens_details"), "cached_tokens")
    counts = {
        "input_tokens": _count(usage, "prompt_tokens") - cached,
        "output_tokens": _count(usage, "completion_tokens"),
    }
    return counts | {"cache_read_input_tokens": cached} if cached else counts


def _count(counts: Any, name: str) -> int:
    count = counts.get(name) if isinstance(counts, dict) else None
    return count if isinstance(count, int) else 0
