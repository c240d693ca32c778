"""What Messages and Responses share: both write a reply as a row of blocks, of which one is open at a time.

A *block* is a run of reasoning, a run of the answer, or one call. Responses calls it an output item.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from pipeline._inline import collect
from pipeline.serving.live import Resumer, Sequencer
from pipeline.serving.serial import Json, dumps, present
from pipeline.serving.updates import Update, completes_a_call, merge
from pipeline.wire._protocol import Reply
from stages.events import (
    CallAborted,
    CallDelta,
    ContentDelta,
    Event,
    Finished,
    FinishReason,
    Heartbeat,
    Message,
    ReasoningDelta,
    Step,
    ToolCall,
)
from stages.merger import finish_reason_for

Block: TypeAlias = ReasoningDelta | ContentDelta | ToolCall  # with all of its text
Opener: TypeAlias = Block | CallDelta  # the event with which a block begins

UNFINISHED = "the output stopped before it was finished"

# Fields of the upstream's chunks and choices that would replace those of the reply.
_RESERVED = frozenset(["id", "object", "type", "created", "model", "usage", "finish_reason"]) | frozenset(
    ["role", "content", "stop_reason", "stop_sequence", "status", "output", "error"]
)


def blocks_of(output: Message | Iterable[Step]) -> tuple[list[Block], FinishReason]:
    """Steps give the blocks in the order of the stream, and a `Message` gives its calls last."""
    events: list[Event]
    if isinstance(output, Message):
        whole, events = output, [ReasoningDelta(output.reasoning), ContentDelta(output.content), *output.tool_calls]
    else:
        events = [event for step in output for event in step.events]
        whole = collect([Step(tuple(events))])
    calls = iter(whole.tool_calls)
    blocks: list[Block] = []
    for kind, run in groupby(filter(_shows, events), type):
        if kind is ReasoningDelta:
            blocks.append(ReasoningDelta(Step(tuple(run)).reasoning))
        elif kind is ContentDelta:
            blocks.append(ContentDelta(Step(tuple(run)).content))
        else:
            blocks += [call for _, call in zip(run, calls, strict=False)]
    return blocks, finish_reason_for(whole.finish_reason, bool(whole.tool_calls))


def body_of(block: Block) -> str:
    return block.arguments if isinstance(block, ToolCall) else block.text


def _shows(event: Event) -> bool:
    if isinstance(event, (ReasoningDelta, ContentDelta)):
        return bool(event.text)
    return completes_a_call(event)


class BlockEncoder(ABC):
    """Decides where blocks begin and end in a stream. A protocol words them.

    A live call's block is closed only when the call is whole, because clients run a call whose block is closed.
    If it breaks, the reply cannot end well and the client will ask again. So no later call is sent, or that call would
    run twice.
    """

    def __init__(self) -> None:
        self._open: type[Event] | None = None  # the kind of event that the open block takes
        self._live: int | None = None  # the index of the live call whose block is open
        self._resumer, self._sequencer = Resumer(), Sequencer(forgets=True)
        self._called = self._aborted = False
        self._reason: FinishReason | None = None

    def encode(self, step: Step) -> bytes:
        """The step's events, or no bytes if there is nothing to say."""
        return b"".join(map(self._write, self._sequencer.ordered(self._resumer.resumed(step.events))))

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def _begin_block(self, opener: Opener) -> bytes: ...

    @abstractmethod
    def _extend_block(self, text: str) -> bytes: ...

    @abstractmethod
    def _end_block(self, is_cut: bool) -> bytes:
        """`is_cut` says that the output ran out of tokens in it."""

    def _problem(self) -> str | None:
        """Why the stream must end in an error. Only a cut for length tells a client that an open call is not whole."""
        if self._aborted and self._reason != "length":
            return "the model broke off a tool call that was already being sent"
        return None if self._reason else UNFINISHED

    def _write(self, event: Event) -> bytes:
        if type(event) is Heartbeat:
            return self.keep_alive()
        if type(event) is CallAborted and event.index == self._live:
            self._aborted, self._open, self._live = True, None, None
        if type(event) is ContentDelta or type(event) is ReasoningDelta:
            if type(event) is self._open:
                return self._extend_block(event.text)
            return self._begin(event) + self._extend_block(event.text) if event.text else b""
        if self._aborted and type(event) is not Finished:
            return b""
        if type(event) is ToolCall:
            self._called = True
            return self._begin(event) + self._extend_block(event.arguments) + self._close()
        if type(event) is CallDelta and (event.name is not None or event.index == self._live):
            data = (b"" if event.name is None else self._begin(event)) + self._extend_block(event.arguments)
            self._called, self._live = self._called or event.done, None if event.done else event.index
            return data + self._close() if event.done else data
        if type(event) is Finished:
            self._reason = finish_reason_for(event.reason, self._called)
            return self._close()
        return b""

    def _begin(self, opener: Opener) -> bytes:
        end = self._close()
        self._open = type(opener)
        return end + self._begin_block(opener)

    def _close(self) -> bytes:
        was_open, self._open = self._open, None
        return self._end_block(self._reason == "length") if was_open else b""


class BlockReply(Reply):
    """Keeps what a reply of blocks says only at its end, and the steps of one that is not streamed."""

    def __init__(self, encoder: BlockEncoder, streamed: bool) -> None:
        self._streamed, self._encode, self._keep_alive = streamed, encoder.encode, encoder.keep_alive
        self._steps: list[Step] = []
        self._fields: Json = {}  # those of the upstream's that are not known here
        self._filtered = False  # the upstream's content filter ended the reply
        self._refused = False  # the model declined in a field of its own, whose text becomes the answer
        self._stop: str | None = None  # the client's stop string that ended it

    def set_fields(self, fields: Json) -> None:
        self._fields |= present(fields, but=_RESERVED)

    def write(self, update: Update) -> bytes:
        step = update.step
        if update.extra is not None:
            if refusal := update.extra.message.get("refusal"):
                self._refused, step = True, Step((ContentDelta(str(refusal)), *step.events))
            merge(self._fields, present(update.extra.choice, but=_RESERVED))
            self._filtered |= update.extra.choice.get("finish_reason") == "content_filter"
        if update.stop is not None and update.step.finish_reason == "stop":
            self._stop = update.stop
        if self._streamed:
            return self._encode(step)
        self._steps.append(step)
        return b""

    def keep_alive(self) -> bytes:
        return self._keep_alive()


class Counts(NamedTuple):
    """Of tokens. `cached` is a part of `prompt`, and `reasoning` of `completion`."""

    prompt: int
    cached: int
    completion: int
    reasoning: int


def counts_of(usage: Json | None) -> Counts:
    """From a chat completion's usage. What the server left out is 0."""
    return Counts(
        _count(usage, "prompt_tokens"),
        _count(usage, "prompt_tokens_details", "cached_tokens"),
        _count(usage, "completion_tokens"),
        _count(usage, "completion_tokens_details", "reasoning_tokens") or _count(usage, "reasoning_tokens"),
    )


def _count(value: Any, *path: str) -> int:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, int) else 0


def named_event(kind: str, /, **fields: object) -> bytes:
    """A server-sent event that has its type both as its name and in its data."""
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps({"type": kind, **fields}))
