"""One choice of a server's reply: its chunks go in, and steps come out.

A server may have parsed none of the output, or some, or all. Each part of a delta takes its own way:

- `content` is parsed as raw text. After reasoning from the server, it starts in the answer.
- `reasoning` stays reasoning, whatever markers it mentions. It has a parser of its own, for one purpose: a model may
  call without closing its think block, and the server then takes the call for reasoning.
- `tool_calls` are held until the end, which shows whether they are whole.
"""

import math
import re
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Literal, Unpack

from attrs import evolve
from msgspec.structs import replace

from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._inline import Parser
from pipeline.serving.calls import ServerCall, ServerCalls
from pipeline.serving.serial import Json, dumps, loads, present
from pipeline.serving.updates import Extra, Update, merge
from stages.dialects import AUTO, DIALECTS, Dialect, Think
from stages.dialects.declaration import random_id
from stages.events import (
    CallAborted,
    CallDelta,
    ContentDelta,
    Event,
    Finished,
    Note,
    ReasoningDelta,
    ReasoningEnded,
    Step,
    ToolCall,
    finish_reason_for,
)
from stages.items import Reason
from stages.options import OptionArguments, Options, Start

_NATURAL_ENDS = frozenset(
    ["stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use"]
)
_FAILED_ENDS = frozenset(["abort", "error", "server_interrupted"])
_OWN_IN_CHOICE = frozenset(["index", "delta", "message", "finish_reason"])
READ_FIELDS = frozenset(["content", "reasoning", "reasoning_content", "tool_calls"])  # of a delta, by a `Splitter`
_OWN_IN_DELTA = READ_FIELDS | {"role"}
_STARTS_JSON = re.compile(r"\s*(?:\{|\[(?![A-Z]))").match  # and not Mistral's [TOOL_CALLS]
_SHORTEST_CALL = 9  # tokens, and more than an empty think block takes
_UNWRITTEN = Think("<\0think>", "<\0/think>")  # markers that no model writes


class Aborted(RuntimeError):
    """The server gave up the reply, and said so with its finish reason."""


class NotChat(TypeError):
    """What the server sent is not in the shape of a chat completion."""


class Splitter:
    """Takes a `Parser`'s options. Call `feed` for each chunk's choice, and then `finish`, or `flush` after a failure.

    `bound` says that the server was told to hold the output to JSON, which is either the answer or a call. Such a
    constraint may bind from the first token, even inside a think block that the prompt opened.
    """

    def __init__(
        self,
        index: int = 0,
        *,
        graph: Graph = DEFAULT_GRAPH,
        clock: Callable[[], float] = time.monotonic,
        bound: Literal["answer", "call"] | None = None,
        **options: Unpack[OptionArguments],
    ) -> None:
        self.index = index
        self.reason: str | None = None  # the server's finish reason, once it has come
        self.over = False  # the last update has been given, perhaps early, because a stage ended the stream
        self._graph, self._clock, self._bound = graph, clock, bound
        checked = Options(**options)
        self._dialect, self._start, self._has_tools = checked.dialect, checked.start, bool(checked.tools)
        self._options: dict[str, Any] = {**options}
        self._reasoning: Parser | None = None
        self._content: Parser | None = None
        self._blanks: list[str] = []  # content, while it is all blank
        self._reasoned = self._answered = self._reasoning_ended = False  # the server has sent reasoning; or more
        self._server_calls = ServerCalls()
        self._text_calls: list[ServerCall] = []  # found in the text, with no fragments if they broke
        self._numbers: dict[int, int] = {}  # the place among those of each call, by its parser's index
        self._closing: Json = {}  # fields that came with the finish reason
        self._stage_ended: Reason | None = None

    def feed(self, choice: Json) -> Update:
        """Take an entry of a chunk's `choices`, or of a whole completion's. Raises `Aborted` or `NotChat`."""
        if self.over:
            return Update(self.index, Step())
        try:
            delta = choice.get("delta") or choice.get("message") or {}
            content, reasoning = delta.get("content"), delta.get("reasoning_content") or delta.get("reasoning")
            if self._server_calls.calls and content and not content.isspace():
                self._server_calls.see_prose()
            for fragment in (fragments := delta.get("tool_calls") or ()):
                self._server_calls.add(fragment)
        except (AttributeError, TypeError):
            raise NotChat("a chunk's delta or call is not an object") from None
        if not (isinstance(content or "", str) and isinstance(reasoning or "", str)):
            raise NotChat("a chunk's content or reasoning is not text")
        events: list[Event] = []
        if reasoning:
            self._feed_reasoning(reasoning, events)
        if content:
            self._feed_content(content, events)
        if fragments:
            self._begin_answer(events)
        extra = None
        if choice.get("finish_reason") or not (_OWN_IN_CHOICE.issuperset(choice) and _OWN_IN_DELTA.issuperset(delta)):
            extra = self._other_fields(choice, delta)
        return self._update(events, extra)

    @property
    def deadline(self) -> float:
        """When a stage wants `wake` to be called."""
        return math.inf if self.over else min((parser.deadline for parser in self._parsers()), default=math.inf)

    def wake(self) -> Update:
        events: list[Event] = []
        for parser in () if self.over else self._parsers():
            self._add(parser.wake().events, events)
        return self._update(events, None)

    def finish(self, tokens: int = 0) -> Update:
        """All that was held, and `Finished`. Any reason but the model's own end of turn counts as a cut.

        `tokens` is the server's count of what the model wrote, if it gave one.
        """
        if self.over:
            return Update(self.index, Step())
        ending: Reason = "stop" if self.reason in _NATURAL_ENDS else "length"
        events, extra = self._end_parsers(ending), Extra(self._closing)
        self._add_server_calls(events, extra, cut=ending == "length")
        unseen = tokens >= _SHORTEST_CALL and self._has_tools and ending == "stop" and not self._reasoned
        if (unseen or self.reason == "tool_calls") and not (self._answered or self._text_calls):
            events.append(Note("malformed_call", 0, ""))  # the server could not read a call, and has thrown it away
        if ending == "length" and self.reason not in (None, "length"):
            extra.choice["finish_reason"] = self.reason
        return self._last(events, extra, self._stage_ended or ending)

    def flush(self) -> Update:
        """The text that was held, with no call and no finish: for a reply that has failed."""
        events = [] if self.over else self._end_parsers("length")
        self.over = True
        return Update(self.index, Step(tuple(each for each in events if type(each) in (ContentDelta, ReasoningDelta))))

    def abandon(self) -> Update:
        """The server's whole calls so far, and `Finished`: for a reply whose reader wants no more text."""
        events: list[Event] = []
        self._add_server_calls(events, extra := Extra(), cut=True)
        return self._last(events, extra, "stop")

    def _parsers(self) -> list[Parser]:
        return [parser for parser in (self._reasoning, self._content) if parser is not None]

    def _update(self, events: list[Event], extra: Extra | None) -> Update:
        if self._stage_ended and not self.over:
            return self._last(events, extra or Extra(), self._stage_ended)
        return Update(self.index, Step(tuple(events)), extra)

    def _feed_reasoning(self, text: str, events: list[Event]) -> None:
        if self._reasoning is None:
            self._reasoning = self._parser("reasoning", _never_closed(self._dialect))
        self._reasoned, self._blanks = True, []  # any blanks did not end the think block after all
        self._add(self._reasoning.feed(text).events, events)

    def _feed_content(self, text: str, events: list[Event]) -> None:
        if self._content is None:
            self._blanks.append(text)
            if text.isspace():
                return
            text = "".join(self._blanks)
            self._begin_answer(events)
            self._content = self._content_parser(text)
        elif self._reasoning is not None:  # more reasoning came in the middle of the answer
            self._begin_answer(events)
        self._add(self._content.feed(text).events, events)

    def _begin_answer(self, events: list[Event]) -> None:
        """With an answer after it, all of the server's reasoning is reasoning, and a call in it was a draft."""
        self._answered = True
        if self._reasoning is not None:
            self._end_reasoning(events, "length")
            self._add([ReasoningEnded()], events)

    def _end_reasoning(self, events: list[Event], ending: Reason, text: str = "") -> None:
        parser, self._reasoning = self._reasoning, None
        if parser is not None and not self._stage_ended:
            # The server has taken the closer away, so a note that it is missing would say nothing.
            untrue = ("unclosed_reasoning", "missing_call", *(["cut_off_call"] if self._answered else []))
            ended = parser.finish(ending, text).events[:-1]
            self._add([each for each in ended if not (type(each) is Note and each.kind in untrue)], events)

    def _end_parsers(self, ending: Reason) -> list[Event]:
        events: list[Event] = []
        if self._answered:
            self._end_reasoning(events, "length")
        else:  # blank content shows that the server saw the closer, so a call before it is stranded
            self._end_reasoning(events, ending, "\n" + _UNWRITTEN.closer[0] if self._blanks else "")
        if self._blanks and not (self._answered or self._reasoned):  # and they are the whole output
            self._content = self._content_parser("")
            self._add(self._content.feed("".join(self._blanks)).events, events)
        if self._content is not None and not self._stage_ended:
            ended = self._content.finish(ending).events[:-1]
            called = bool(self._server_calls.calls)
            self._add([e for e in ended if not (called and type(e) is Note and e.kind == "missing_call")], events)
        return events

    def _content_parser(self, text: str) -> Parser:
        start: Start = "content" if self._reasoned else self._start
        if self._bound == "call" and _STARTS_JSON(text):
            return self._parser("content", AUTO)
        if self._bound == "answer" and _STARTS_JSON(text):
            return self._parser("content", tools=None, tool_choice="auto")
        return self._parser(start, marked_only(self._dialect) if self._bound == "answer" else None)

    def _parser(self, start: Start, dialect: Dialect | None = None, **changes: Any) -> Parser:
        own = {"dialect": dialect, "prompt": None} if dialect else {}
        options: dict[str, Any] = {**self._options, **own, **changes, "start": start}
        return Parser(graph=self._graph, clock=self._clock, **options)

    def _add(self, parsed: Iterable[Event], events: list[Event]) -> None:
        """Add a parser's events as if one parser had given them all."""
        for event in parsed:
            if type(event) is ContentDelta or type(event) is ReasoningDelta:
                events.append(event)
            elif isinstance(event, (ToolCall, CallDelta, CallAborted)):
                events.append(self._numbered(event))
            elif type(event) is Finished:
                self._stage_ended = "length" if event.reason == "length" else "stop"
            elif not (type(event) is ReasoningEnded and self._reasoning_ended):
                self._reasoning_ended |= type(event) is ReasoningEnded
                events.append(event)

    def _numbered(self, event: ToolCall | CallDelta | CallAborted) -> Event:
        calls = self._text_calls
        if not isinstance(event, CallAborted) and event.name is not None:
            self._numbers[event.index] = len(calls)
            calls.append(ServerCall(name=event.name))
        number = self._numbers[event.index]
        if isinstance(event, CallAborted):
            calls[number].fragments.clear()
        else:
            calls[number].fragments.append(event.arguments)
        return replace(event, index=number)

    def _add_server_calls(self, events: list[Event], extra: Extra, cut: bool) -> None:
        """A call that the server also left in the text is not given twice."""
        calls, twins = self._server_calls.calls, [call for call in self._text_calls if call.fragments]
        for call in calls:
            unsure = cut and call is calls[-1]
            arguments = call.arguments() if unsure or call.written.strip() else "{}"
            if arguments is None or not call.name:
                events.append(Note("cut_off_call" if unsure else "malformed_call", 0, call.written))
            elif call.before_prose and call.stands_in(self._options.get("quotable", ())):
                events.append(Note("quoted_call", 0, call.written))
            elif twin := next((t for t in twins if t.name == call.name and loads(t.written) == loads(arguments)), None):
                twins.remove(twin)
            else:
                id = call.id or (self._options.get("ids") or random_id)()
                extra.calls[len(self._text_calls)] = call.fields
                self._add(self._screened(ToolCall(0, id, call.name, arguments)), events)

    def _screened(self, call: ToolCall) -> Iterable[Event]:
        """A user's stage must see every call, so one from the server is written out again for the graph to read."""
        if self._graph is DEFAULT_GRAPH or not self._has_tools:
            return [call]
        parser = self._parser("content", DIALECTS["hermes"], arguments="whole", ids=lambda: call.id)
        text = f'<tool_call>{{"name": {dumps(call.name).decode()}, "arguments": {call.arguments}}}</tool_call>'
        return parser.finish("stop", text).events[:-1]

    def _other_fields(self, choice: Json, delta: Json) -> Extra | None:
        fields, more = present(choice, but=_OWN_IN_CHOICE), present(delta, but=_OWN_IN_DELTA)
        if reason := str(choice.get("finish_reason") or ""):
            if reason in _FAILED_ENDS:
                raise Aborted(f"the server gave up the reply (finish reason {reason})")
            self.reason = reason
            merge(self._closing, fields)
            fields = {}
        return Extra(fields, more) if fields or more else None

    def _last(self, events: list[Event], extra: Extra, ending: Reason) -> Update:
        self.over = True
        called = any(call.fragments for call in self._text_calls)
        events.append(Finished(finish_reason_for(ending, called)))
        return Update(self.index, Step(tuple(events)), extra)


@lru_cache(maxsize=256)
def _never_closed(dialect: Dialect) -> Dialect:
    return evolve(dialect, think=[_UNWRITTEN], headers=None)


@lru_cache(maxsize=256)
def marked_only(dialect: Dialect) -> Dialect:
    """Without the forms of call that an answer in JSON could pass for."""
    forms = [form for form in dialect.forms if not form.plain]
    return evolve(dialect, forms=forms, think=dialect.think or [_UNWRITTEN])
