"""`split_chunks` and `split_completion`: a Chat Completions reply comes in raw, and goes out split.

The `Splitter` of each choice does the reading. This module only writes its events back into a copy of what came.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar, Unpack, cast, get_args, overload

import msgspec

from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._inline import Parser, collect
from pipeline.serving.chunks import READ_FIELDS, Part, Piece
from pipeline.serving.live import Sequencer
from pipeline.serving.serial import Json
from pipeline.serving.splitter import Aborted, Splitter
from pipeline.serving.updates import Update, chat_delta, chat_message
from stages.events import AnyEvent, CallAborted, Finished, Note, Step
from stages.keywords import OptionArguments
from stages.options import Options

Payload = TypeVar("Payload")  # a chunk or a completion: a dict, or an object of the openai SDK or of LiteLLM
_WORDED = frozenset(get_args(AnyEvent)) - {Note, CallAborted}  # the events that need no list of ours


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
) -> Any:
    """One chunk for each chunk, of the same kind, with the raw text split. Closing it closes the stream.

    If the stream fails, one more chunk has the text that was held, and a note for each call that was. Then the stream's
    own exception is raised, or `UnfinishedError` if it just ended.
    """
    Options(**options)  # a bad option is an error now, and not at the first chunk
    stream = _ChunkStream(reasoning_field, graph, options)
    if isinstance(chunks, AsyncIterable):
        return _Either(chunks, stream) if isinstance(chunks, Iterable) else _split_async(chunks, stream)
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
    Options(**options)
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
        update = _Choice(0, graph, options).read(choice["message"], choice["finish_reason"])
        message = _unread(choice["message"]) | chat_message(collect([update.step]), reasoning_field, update.extra)
        choices.append(_with_outcome({**choice, "message": message}, update))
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


class _Either(Generic[Payload]):
    """For a stream that can be read with `for` and with `async for`, as LiteLLM's can. So can this."""

    def __init__(self, chunks: Any, stream: "_ChunkStream") -> None:
        self._plain: Generator[Payload, None, None] = _split(chunks, stream)
        self._async: AsyncGenerator[Payload, None] = _split_async(chunks, stream)
        self.close, self.aclose = self._plain.close, self._async.aclose

    def __iter__(self) -> Iterator[Payload]:
        return self._plain

    def __next__(self) -> Payload:
        return next(self._plain)

    def __aiter__(self) -> AsyncGenerator[Payload, None]:
        return self._async

    def __anext__(self) -> Awaitable[Payload]:
        return anext(self._async)


class _Choice:
    """A `Splitter`, with its parsers run inline."""

    def __init__(self, index: int, graph: Graph, options: OptionArguments) -> None:
        self.splitter = Splitter(index, options, screened=graph is not DEFAULT_GRAPH)
        self._graph, is_whole = graph, graph is DEFAULT_GRAPH and options.get("arguments") != "live"
        self._sequencer = None if is_whole else Sequencer(forgets=False)
        self._parsers: dict[Part, Parser] = {}

    def read(self, delta: Json, reason: str | None) -> Update:
        try:
            self._parse(self.splitter.feed({"delta": delta, "finish_reason": reason}))
        except Aborted as error:
            raise UnfinishedError(str(error)) from None
        if reason:
            self._parse(self.splitter.finish())
        return self._update()

    def flush(self) -> Update:
        self._parse(self.splitter.flush())
        return self._update()

    def _update(self) -> Update:
        update = self.splitter.update()
        if self._sequencer is not None:
            update.step = Step(tuple(self._sequencer.ordered(update.step.events)))
        return update

    def _parse(self, pieces: Iterable[Piece]) -> None:
        for part, delta in pieces:
            if (parser := self._parsers.get(part)) is None:
                parser = self._parsers[part] = Parser(graph=self._graph, **part.options)
            step = parser.feed(delta) if isinstance(delta, str) else parser.finish(delta.reason, delta.text)
            self.splitter.take(part, step)


class _ChunkStream:
    """One stream of chunks, and each of its choices."""

    def __init__(self, reasoning_field: str, graph: Graph, options: OptionArguments) -> None:
        self._reasoning_field, self._graph, self._options = reasoning_field, graph, options
        self._choices: dict[int, _Choice] = {}
        self._latest: Any = None  # a chunk, as the pattern for one of our own
        self.ended_early = False  # a user's stage ended a choice, and no other goes on

    def split(self, chunk: Payload) -> Payload:
        body: Any = chunk if type(chunk) is dict else _as_dict(chunk)
        if not body.get("choices"):
            if body.get("error"):
                raise UnfinishedError(f"the server gave up the reply: {body['error']!r:.200}")
            return chunk
        self._latest = chunk
        split: Any = {**body, "choices": [*map(self._split_choice, body["choices"])]}
        return split if body is chunk else _like(chunk, split)

    def check_finished(self) -> None:
        if not self._choices or not all(each.splitter.over for each in self._choices.values()):
            raise UnfinishedError("the stream ended with no finish reason, so the reply may have been cut")

    def flush(self) -> Iterator[Any]:
        """One more chunk, if anything was held."""
        held = [each.flush() for each in self._choices.values()]
        if choices := [self._written({"index": each.index}, {}, each) for each in held if each.step.events]:
            yield _like(self._latest, {**_as_dict(self._latest), "choices": choices})

    def _split_choice(self, choice: Json) -> Json:
        index, delta = choice.get("index", 0), choice.get("delta") or {}
        if not delta and ("text" in choice or "message" in choice):
            raise TypeError("a choice has no delta: split_chunks takes the chunks of a streamed chat completion")
        if (ours := self._choices.get(index)) is None:
            ours = self._choices[index] = _Choice(index, self._graph, self._options)
        splitter = ours.splitter
        if splitter.reason and any(delta.get(name) for name in READ_FIELDS):
            raise UnfinishedError("the server sent more of the reply after its finish reason")
        try:
            update = ours.read(delta, choice.get("finish_reason"))
        except Exception as error:
            if not isinstance(error, UnfinishedError):  # its parser has failed, and has nothing to flush
                del self._choices[index]
            raise
        if splitter.over and any(each.splitter.reason is None for each in self._choices.values()):
            self.ended_early = all(each.splitter.over for each in self._choices.values())
        return self._written(choice, delta, update)

    def _written(self, choice: Json, given: Json, update: Update) -> Json:
        delta = chat_delta(update.step.events, self._reasoning_field, update.extra)
        delta = delta if READ_FIELDS.issuperset(given) else _unread(given) | delta
        return _with_outcome({**choice, "delta": delta}, update)


def _with_outcome(choice: Json, update: Update) -> Json:
    """Chat Completions has no field for a note, a broken live call or a user's own event, so they go in lists.

    A finish reason that only the server knows, such as "content_filter", is kept.
    """
    choice["finish_reason"] = None
    lists: Json = {}
    for event in update.step.events:
        if type(event) is Finished:
            choice["finish_reason"] = (update.extra and update.extra.choice.get("finish_reason")) or event.reason
        elif type(event) not in _WORDED:
            name = "notes" if type(event) is Note else "events"
            choice[name] = lists.setdefault(name, [])
            choice[name].append(msgspec.to_builtins(event))
    return choice


def _unread(delta: Json) -> Json:
    return {name: value for name, value in delta.items() if name not in READ_FIELDS}


def _as_dict(body: Any) -> Json:
    if isinstance(body, dict):
        return body
    if not hasattr(body, "model_dump"):
        raise TypeError(f"expected a dict or an object of the openai SDK, not {type(body).__name__}: decode it first")
    return cast(Json, body.model_dump(exclude_unset=True, warnings=False))


def _like(original: Payload, body: Json) -> Payload:
    """The SDK builds its objects without checking them, since servers leave fields out. LiteLLM's need `__init__`."""
    if isinstance(original, dict):
        return cast(Payload, body)
    kind: Any = type(original)
    return cast(Payload, kind(**body) if kind.__module__.startswith("litellm") else kind.model_construct(**body))
