"""`split_chunks` and `split_completion`: a Chat Completions reply comes in raw, and goes out split.

The `Splitter` of each choice does the reading. This module only writes its events back into a copy of what came.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Generator, Iterable, Iterator
from typing import Any, TypeVar, Unpack, cast, overload

import msgspec

from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._inline import collect
from pipeline.serving.chunks import READ_FIELDS, Aborted, Splitter
from pipeline.serving.serial import Json
from pipeline.serving.updates import Extra, chat_call
from stages.events import (
    AnyEvent,
    CallAborted,
    CallDelta,
    ContentDelta,
    Event,
    Finished,
    Note,
    ReasoningDelta,
    Step,
    ToolCall,
)
from stages.options import OptionArguments, Options

Payload = TypeVar("Payload")  # a chunk or a completion: a dict, or an object of the openai SDK


class UnfinishedError(RuntimeError):
    """A reply has no finish reason, or its server gave it up. Its calls are not given, since more may have followed."""


@overload
def split_chunks(
    chunks: AsyncIterable[Payload],
    *,
    reasoning_field: str = ...,
    graph: Graph = ...,
    **options: Unpack[OptionArguments],
) -> AsyncGenerator[Payload, None]: ...


@overload
def split_chunks(
    chunks: Iterable[Payload], *, reasoning_field: str = ..., graph: Graph = ..., **options: Unpack[OptionArguments]
) -> Generator[Payload, None, None]: ...


def split_chunks(
    chunks: AsyncIterable[Payload] | Iterable[Payload],
    *,
    reasoning_field: str = "reasoning",
    graph: Graph = DEFAULT_GRAPH,
    **options: Unpack[OptionArguments],
) -> AsyncGenerator[Payload, None] | Generator[Payload, None, None]:
    """One chunk for each chunk, of the same kind, with the raw text split. Closing it closes the stream.

    If the stream fails, the text that was held comes in one more chunk. Then the stream's own exception is raised, or
    `UnfinishedError` if it just ended.
    """
    Options(**options)  # a bad option is an error now, and not at the first chunk
    stream = _ChunkStream(reasoning_field, graph, options)
    if isinstance(chunks, AsyncIterable):
        return _split_async(chunks, stream)
    if isinstance(chunks, dict) or hasattr(chunks, "choices"):
        raise TypeError("this is a whole completion: use pipeline.split_completion, or ask with stream=True")
    if not isinstance(chunks, Iterable):
        raise TypeError(f"chunks must be a stream, not {type(chunks).__name__}: with an async client, await it first")
    return _split(chunks, stream)


def split_completion(
    completion: Payload,
    *,
    reasoning_field: str = "reasoning",
    graph: Graph = DEFAULT_GRAPH,
    **options: Unpack[OptionArguments],
) -> Payload:
    """A copy of a whole completion, with the raw text split. With no `prompt`, `start` defaults to "unknown"."""
    if options.get("prompt") is None and options.get("start") is None:
        options["start"] = "unknown"
    body = _as_dict(completion)
    if not body.get("choices"):
        raise UnfinishedError(f"the completion has no choices: {body.get('error')!r:.200}")
    choices = []
    for choice in body["choices"]:
        if not isinstance(choice.get("message"), dict):
            raise TypeError(
                "a choice has no message: pass a chat completion, or give a stream to pipeline.split_chunks"
            )
        if not choice.get("finish_reason"):
            raise UnfinishedError("the completion has no finish reason")
        events, extra = _read(Splitter(graph=graph, **options), choice["message"], choice["finish_reason"])
        whole = collect([Step(events)])
        message = _unread(choice["message"]) | {"content": whole.content or None}
        if whole.reasoning:
            message[reasoning_field] = whole.reasoning
        if whole.tool_calls:
            message["tool_calls"] = [chat_call(call, extra) for call in whole.tool_calls]
        choices.append({**choice, "message": message, "finish_reason": _finish_reason(whole.finish_reason, extra)})
        for event in events:
            _add_aside(choices[-1], event)
    return _like(completion, {**body, "choices": choices})


def _split(chunks: Iterable[Payload], stream: "_ChunkStream") -> Generator[Payload, None, None]:
    try:
        for chunk in chunks:
            yield stream.split(chunk)
            if stream.ended_early:
                break
        stream.check_finished()
    except Exception:
        yield from stream.flush()
        raise
    finally:
        if hasattr(chunks, "close"):
            chunks.close()


async def _split_async(chunks: AsyncIterable[Payload], stream: "_ChunkStream") -> AsyncGenerator[Payload, None]:
    try:
        async for chunk in chunks:
            yield stream.split(chunk)
            if stream.ended_early:
                break
        stream.check_finished()
    except Exception:
        for chunk in stream.flush():
            yield chunk
        raise
    finally:
        close = getattr(chunks, "aclose", None) or getattr(chunks, "close", None)  # the SDK's is `close`
        if close and isinstance(closing := close(), Awaitable):
            await closing


class _ChunkStream:
    """One stream of chunks, with a `Splitter` for each of its choices."""

    def __init__(self, reasoning_field: str, graph: Graph, options: OptionArguments) -> None:
        self._reasoning_field, self._graph, self._options = reasoning_field, graph, options
        self._splitters: dict[int, Splitter] = {}
        self._latest: Any = None  # a chunk, as the pattern for one of our own
        self.ended_early = False  # a user's stage ended a choice, and no other goes on

    def split(self, chunk: Payload) -> Payload:
        body = _as_dict(chunk)
        if not body.get("choices"):
            if body.get("error"):
                raise UnfinishedError(f"the server gave up the reply: {body['error']!r:.200}")
            return chunk
        self._latest = chunk
        return _like(chunk, {**body, "choices": [*map(self._choice, body["choices"])]})

    def check_finished(self) -> None:
        if not self._splitters or not all(splitter.over for splitter in self._splitters.values()):
            raise UnfinishedError("the stream ended with no finish reason, so the reply may have been cut")

    def flush(self) -> Iterator[Any]:
        """One more chunk, if any text was held."""
        held = {index: splitter.flush().step.events for index, splitter in self._splitters.items()}
        if choices := [self._written({"index": index}, {}, events, None) for index, events in held.items() if events]:
            yield _like(self._latest, {**_as_dict(self._latest), "choices": choices})

    def _choice(self, choice: Json) -> Json:
        index, delta = choice.get("index", 0), choice.get("delta") or {}
        if not delta and ("text" in choice or "message" in choice):
            raise TypeError("a choice has no delta: split_chunks takes the chunks of a streamed chat completion")
        if index not in self._splitters:
            self._splitters[index] = Splitter(index, graph=self._graph, **self._options)
        splitter = self._splitters[index]
        if splitter.reason and any(delta.get(name) for name in READ_FIELDS):
            raise UnfinishedError("the server sent more of the reply after its finish reason")
        try:
            events, extra = _read(splitter, delta, choice.get("finish_reason"))
        except Exception as error:
            if not isinstance(error, UnfinishedError):  # its parser has failed, and has nothing to flush
                del self._splitters[index]
            raise
        if splitter.over and any(each.reason is None for each in self._splitters.values()):
            self.ended_early = all(each.over for each in self._splitters.values())
        return self._written(choice, _unread(delta), events, extra)

    def _written(self, choice: Json, delta: Json, events: Iterable[Event], extra: Extra | None) -> Json:
        choice = {**choice, "delta": delta, "finish_reason": None}
        for event in events:
            if type(event) is ContentDelta:
                delta["content"] = delta.get("content", "") + event.text
            elif type(event) is ReasoningDelta:
                delta[self._reasoning_field] = delta.get(self._reasoning_field, "") + event.text
            elif isinstance(event, (ToolCall, CallDelta)):
                _add_call(delta.setdefault("tool_calls", []), {"index": event.index, **chat_call(event, extra)})
            elif type(event) is Finished:
                choice["finish_reason"] = _finish_reason(event.reason, extra)
            else:
                _add_aside(choice, event)
        return choice


def _read(splitter: Splitter, delta: Json, reason: str | None) -> tuple[tuple[Event, ...], Extra | None]:
    try:
        events = splitter.feed({"delta": delta, "finish_reason": reason}).step.events
    except Aborted as error:
        raise UnfinishedError(str(error)) from None
    if not reason:
        return events, None
    last = splitter.finish()
    return events + last.step.events, last.extra


def _add_call(calls: list[Json], call: Json) -> None:
    """The SDK takes an index only once in a delta, so two fragments of one live call are joined."""
    if calls and calls[-1]["index"] == call["index"]:
        calls[-1]["function"]["arguments"] += call["function"]["arguments"]
    else:
        calls.append(call)


def _add_aside(choice: Json, event: Event) -> None:
    """Chat Completions has no field for a note, a broken live call or a user's own event, so they go in lists."""
    if type(event) in (Note, CallAborted) or not isinstance(event, AnyEvent):
        choice.setdefault("notes" if type(event) is Note else "events", []).append(msgspec.to_builtins(event))


def _finish_reason(reason: str, extra: Extra | None) -> str:
    """A reason that only the server knows, such as "content_filter", is kept."""
    return str(extra.choice.get("finish_reason", reason)) if extra else reason


def _unread(delta: Json) -> Json:
    if READ_FIELDS.issuperset(delta):
        return {}
    return {name: value for name, value in delta.items() if name not in READ_FIELDS}


def _as_dict(body: Any) -> Json:
    if isinstance(body, dict):
        return body
    if not hasattr(body, "model_dump"):
        raise TypeError(f"expected a dict or an object of the openai SDK, not {type(body).__name__}: decode it first")
    return cast(Json, body.model_dump(exclude_unset=True, warnings=False))


def _like(original: Payload, body: Json) -> Payload:
    """The SDK builds its own objects without checking them, since servers leave fields out."""
    return cast(Payload, body if isinstance(original, dict) else cast(Any, type(original)).model_construct(**body))
