"""One choice of a reply: the upstream's deltas go in, and the steps for the client come out.

Text is parsed in two lanes. Raw text all comes as content. A server that splits off reasoning fills the other lane,
which is parsed as open reasoning: a call that was left there is real only if the model then stopped with no answer.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from pipeline.gateway.calls import Calls
from pipeline.gateway.failure import upstream_fault
from pipeline.gateway.starts import Opening
from pipeline.gateway.stops import Stops
from pipeline.gateway.turn import Turn
from pipeline.wire import Extra
from pipeline.wire.serial import Json
from stages.events import CallAborted, CallDelta, ContentDelta, Event, Finished, Note, ReasoningDelta, Step, ToolCall
from stages.options import Start
from stages.spans import Finish, Reason

_NATURAL_ENDS = frozenset(
    ["stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use"]
)
_FAILED_ENDS = frozenset(["abort", "error", "server_interrupted"])
_OWN_IN_CHOICE = frozenset(["index", "delta", "message", "finish_reason"])
_OWN_IN_DELTA = frozenset(["role", "content", "reasoning", "reasoning_content", "tool_calls"])
_LONGEST_WITNESS = 2**16  # deltas kept to learn from


class Lane:
    """A stream on the actors, and its key there."""

    __slots__ = ("open", "used", "waiting")

    def __init__(self) -> None:
        self.waiting: list[str] = []
        self.used = self.open = False


class Piece(Struct):
    """What a client is sent of one choice."""

    index: int
    step: Step
    extra: Extra | None = None
    stop: str | None = None  # the client's stop string that ended it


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


class Choice:
    def __init__(
        self, index: int, turn: Turn, opening: Opening, open_lane: Callable[[Lane, Start], None], closer: str
    ) -> None:
        self.index, self._turn, self._opening, self._open_lane, self._closer = index, turn, opening, open_lane, closer
        self.reasoning, self.content = Lane(), Lane()
        self.notes: list[str] = []
        self.reason: str | None = None  # the upstream's
        self.over = False  # its finish has been released
        self._calls = Calls(turn, self.notes)
        self._stops = Stops(turn.stops) if turn.stops else None
        self._answered = False  # the server has sent more than reasoning and blanks
        self._extra: Extra | None = None
        self._closing: Json = {}  # fields that came with the finish reason
        self._witness: list[str] | None = None

    def take(self, choice: Json) -> bool:
        """Take the upstream's delta, and say whether it has fields that must go out before the next is taken."""
        if self.over:
            return False
        delta = choice.get("delta") or choice.get("message") or {}
        content, reasoning = delta.get("content"), delta.get("reasoning_content") or delta.get("reasoning")
        if reasoning:
            if not isinstance(reasoning, str):
                raise TypeError("reasoning is not text")
            if not self._answered:
                self.content.waiting.clear()  # blanks, which did not end the think block after all
            self.reasoning.waiting.append(reasoning)
        if content:
            self._answered |= not content.isspace()
            self.content.waiting.append(content)
        for fragment in delta.get("tool_calls") or ():
            self._calls.gather(fragment)
            self._answered = True
        fields = _others(choice, _OWN_IN_CHOICE)
        if reason := choice.get("finish_reason"):
            if reason in _FAILED_ENDS:
                raise upstream_fault("upstream_aborted", f"the upstream gave up the reply (finish reason {reason})")
            self.reason = reason
            merge(self._closing, fields)
            fields = {}
        more = _others(delta, _OWN_IN_DELTA)
        if fields or more:
            self._extra = self._extra or Extra()
            merge(self._extra.choice, fields)
            merge(self._extra.message, more, join_text=True)
        return self._extra is not None

    def ending(self) -> Reason:
        """Any reason but the model's own end of turn is a cut."""
        return "stop" if self.reason in _NATURAL_ENDS else "length"

    def submit(self, deltas: dict[Lane, str | Finish], ending: Reason | None) -> None:
        """Add what waits to be parsed. `ending` is given once, when the upstream has no more."""
        reasoning, content = self.reasoning, self.content
        if reasoning.waiting and not (reasoning.used or content.used):
            self._begin(reasoning, "reasoning")
            self._opening.learn_split()
        if reasoning.open:
            text = _drain(reasoning)
            if self._answered or ending:
                # Blank content shows that the server saw the closer. With an answer after it, all of it is reasoning.
                closer = self._closer if content.waiting and not self._answered else ""
                deltas[reasoning] = Finish("length" if self._answered or not ending else ending, text + closer)
                reasoning.open = False
            elif text:
                deltas[reasoning] = text
        if not content.used and content.waiting and (self._answered or ending):
            self._begin(content, "content" if reasoning.used else self._opening.start("".join(content.waiting)))
            self._witness = [] if self.index == 0 and not reasoning.used and self._opening.in_doubt else None
        if content.open and (content.waiting or ending):
            text = _drain(content)
            deltas[content] = Finish(ending, text) if ending else text
            content.open = not ending
            if self._witness is not None:
                self._witness.append(text)
                self._witness = self._witness if len(self._witness) < _LONGEST_WITNESS else None

    def release(self, steps: dict[Lane, Step], ending: Reason | None, failed: bool = False) -> Piece:
        """What the client gets of the parsed steps. After a failure that is the text alone, with no finish."""
        events: list[Event] = []
        if self.reasoning.waiting and not self.reasoning.open:  # more reasoning, after the answer has begun
            self._sift((ReasoningDelta(_drain(self.reasoning)),), events, failed)
        for lane in (self.reasoning, self.content):
            if lane in steps:
                self._sift(steps[lane].events, events, failed)
        extra, self._extra = self._extra, None
        stop = self._stops.matched if self._stops else None
        if not (ending or stop):
            return Piece(self.index, Step(tuple(events)), extra)
        self.over = True
        self._flush_stops(events)
        if failed:
            return Piece(self.index, Step(tuple(events)), extra)
        return self._finish(events, extra or Extra(), stop)

    def _finish(self, events: list[Event], extra: Extra, stop: str | None) -> Piece:
        cut = stop is None and self.ending() == "length"
        events += self._calls.gathered(cut or stop is not None)
        called = self._calls.count > 0
        if self._witness is not None:
            self._opening.learn("".join(self._witness), ended_in_prose=not (cut or called or self.notes))
        if self._turn.forced and not (called or cut):
            self.notes.append("missing_call")
            wanted = f"a call to {self._turn.named}" if self._turn.named else "a tool call"
            problem = f"tool_choice asked for {wanted}, and the model made no valid one"
            raise upstream_fault(
                "tool_choice_ignored", f"{problem}: `unbraid doctor` shows if this server can force it"
            )
        if stop is None:
            merge(extra.choice, self._closing)
        if cut and self.reason != "length":
            extra.choice["finish_reason"] = self.reason
        if self.notes:
            extra.choice["unbraid_notes"] = list(dict.fromkeys(self.notes))
        extra.calls = self._calls.fields
        events.append(Finished("length" if cut else "tool_calls" if called else "stop"))
        return Piece(self.index, Step(tuple(events)), extra, stop)

    def _sift(self, parsed: tuple[Event, ...], events: list[Event], failed: bool) -> None:
        stops = self._stops
        for event in parsed:
            if stops is not None and stops.matched:
                return
            if type(event) is ContentDelta:
                if stops is None:
                    events.append(event)
                elif text := stops.feed(event.text):
                    events.append(ContentDelta(text))
            elif type(event) is ReasoningDelta:
                if not self._turn.hides_reasoning:
                    events.append(event)
            elif type(event) is Note:
                self.notes.append(event.kind)
            elif isinstance(event, (ToolCall, CallDelta, CallAborted)) and not failed:
                self._flush_stops(events)
                if admitted := self._calls.admit(event):
                    events.append(admitted)

    def _flush_stops(self, events: list[Event]) -> None:
        if self._stops is not None and (held := self._stops.flush()):
            events.append(ContentDelta(held))

    def _begin(self, lane: Lane, start: Start) -> None:
        lane.used = lane.open = True
        self._open_lane(lane, start)


def _drain(lane: Lane) -> str:
    text = "".join(lane.waiting)
    lane.waiting.clear()
    return text


def _others(fields: dict[str, Any], own: frozenset[str]) -> Json:
    others = {}
    for name in fields:
        if name not in own and fields[name] is not None:
            others[name] = fields[name]
    return others
