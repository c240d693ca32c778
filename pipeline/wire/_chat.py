"""OpenAI's Chat Completions. Its request is the gateway's own, so only the reply needs wording."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pipeline._inline import collect
from pipeline.serving.live import Resumer, Sequencer
from pipeline.serving.request import Request, read_chat
from pipeline.serving.serial import Json, dumps, present
from pipeline.serving.updates import Extra, Update, chat_delta, chat_message, merge
from pipeline.wire._blocks import UNFINISHED
from pipeline.wire._protocol import Protocol, Reply
from stages.events import (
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
from stages.merger import Tally, finish_reason_for

_TEXT = b'%b{"index":%d,"delta":{%b:%b},"finish_reason":null}]}\n\n'


class _ChatCalls:
    """One choice's calls, as the SDK needs them."""

    def __init__(self) -> None:
        self._resumer, self._sequencer, self._tally = Resumer(), Sequencer(forgets=True), Tally()

    def ordered(self, events: Iterable[Event]) -> Iterator[Event]:
        """The SDK takes a call for whole once the next has begun. Text has a field of its own, and need not wait."""
        for event in self._resumer.resumed(events):
            yield from [event] if type(event) in (ContentDelta, ReasoningDelta) else self._sequencer.ordered([event])

    def tallied(self, event: Event) -> Any:
        """The event with its final index or finish reason, or None. The SDK raises on a gap in the indexes."""
        out: list[Event] = []
        self._tally.put(event, out)
        return out[-1] if out else None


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
        self._calls: defaultdict[int, _ChatCalls] = defaultdict(_ChatCalls)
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
        calls, is_idle = self._calls[index], False
        for event in calls.ordered(step.events):
            delta, reason = chat_delta([event], self._reasoning_field, extra), None
            if isinstance(event, (ToolCall, CallDelta)):
                if (numbered := calls.tallied(event)) is None:
                    continue
                delta["tool_calls"][0]["index"] = numbered.index
            elif type(event) is Finished and (finished := calls.tallied(event)):
                reason = finished.reason
                self._finished.add(index)
            is_idle |= type(event) is Heartbeat
            if delta or reason:
                choices.append({"index": index, "delta": delta, "finish_reason": reason})
        if extra is not None:
            choices = choices or [{"index": index, "delta": {}, "finish_reason": None}]
            choices[-1]["delta"].update(extra.message)
            choices[-1].update(extra.choice)
        if choices and index not in self._begun:
            self._begun.add(index)
            choices.insert(0, {"index": index, "delta": {"role": "assistant"}, "finish_reason": None})
        data = b"".join([b"%b%b]}\n\n" % (self._head, dumps(choice)) for choice in choices])
        return self.keep_alive() if is_idle and not data else data

    def keep_alive(self) -> bytes:
        """A comment, and an empty delta, because some clients' idle timers take no notice of comments."""
        unfinished = (self._begun or {0}) - self._finished
        return b": keep-alive\n\n" + (self.encode(Step(), min(unfinished), Extra()) if unfinished else b"")

    def end(self, usage: Json | None = None) -> bytes:
        """What follows the last choice's finish. Pass `usage` only if the client asked for it.

        It is an error if the steps of any choice did not finish.
        """
        if not self._finished or self._begun != self._finished:
            return self.error(UNFINISHED)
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
        message = {"role": "assistant"} | chat_message(whole, reasoning_field, extra)
        own = {"index": index, "message": message | extra.message, "logprobs": None}
        reason = finish_reason_for(whole.finish_reason, bool(whole.tool_calls))
        written.append({**own, "finish_reason": reason, **extra.choice})
    body = {**_identity(model), **(fields or {}), "object": "chat.completion", "choices": written}
    return body if usage is None else {**body, "usage": usage}


def chat_error(message: str, status: int = 500, fields: Json | None = None) -> Json:
    """The body of an error with this HTTP status. `fields`, such as `code` and `param`, go inside the error."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"type": kind, "param": None, "code": None, **(fields or {}), "message": message}}


def _identity(model: str) -> Json:
    return {"id": "chatcmpl-" + os.urandom(12).hex(), "created": int(time.time()), "model": model}


class _ChatReply(Reply):
    """A whole reply is the updates of a streamed one, joined."""

    def __init__(self, request: Request, reasoning_field: str) -> None:
        self._request, self._reasoning_field = request, reasoning_field
        self._encoder = ChatEncoder(request.model, reasoning_field=reasoning_field)
        self._fields: Json = {}
        self._identity: Json | None = None  # that of the first chunk that was sent, so that the reply has only one
        self._steps: defaultdict[int, list[Step]] = defaultdict(list)
        self._extras: defaultdict[int, Extra] = defaultdict(Extra)

    def set_fields(self, fields: Json) -> None:
        if self._identity is None:
            self._identity = {name: fields[name] for name in ("id", "created") if name in fields}
        fields = present(fields, but=("id", "created")) | self._identity
        self._encoder.set_fields(fields)
        self._fields |= fields

    def write(self, update: Update) -> bytes:
        if self._request.streamed:
            return self._encoder.encode(update.step, update.index, update.extra)
        self._steps[update.index].append(update.step)
        if update.extra is not None:
            extra = self._extras[update.index]
            merge(extra.choice, update.extra.choice)
            merge(extra.message, update.extra.message, join_text=True)
            extra.calls |= update.extra.calls
        return b""

    def keep_alive(self) -> bytes:
        self._identity = self._identity or {}
        return self._encoder.keep_alive()

    def end(self, usage: Json | None) -> bytes:
        if self._request.streamed:
            return self._encoder.end(usage if self._request.stream_options.get("include_usage") else None)
        order = sorted(self._steps)
        whole = completion(
            *[self._steps[index] for index in order],
            extras=[self._extras[index] for index in order],
            model=self._request.model,
            usage=usage,
            reasoning_field=self._reasoning_field,
            fields=self._fields,
        )
        return dumps(whole)

    def error(self, message: str, status: int, fields: Json | None) -> bytes:
        return self._encoder.error(message, status, fields)


def _read(body: Any, reasoning_field: str) -> tuple[Request, Reply]:
    request = read_chat(body)
    return request, _ChatReply(request, reasoning_field)


CHAT = Protocol(route="/v1/chat/completions", read=_read, error=chat_error, closes_calls=False)
