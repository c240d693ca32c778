"""Holds one choice of a reply to the terms of its request: stop strings, allowed calls and hidden reasoning.

A turn is *lost* if the model ended it with a call that cannot be returned and with no other, or with none where one was
required. An agent would take such a turn for the end of its work, so its finish is withheld, and the server can be
asked again. The updates of the next attempt then go through the same `Terms`.
"""

from msgspec.structs import replace

from pipeline.serving.request import Request
from pipeline.serving.serial import Json, loads
from pipeline.serving.stops import StopStrings
from pipeline.serving.updates import Extra, Update
from stages.events import (
    CallAborted,
    CallDelta,
    ContentDelta,
    Event,
    Finished,
    FinishReason,
    Note,
    ReasoningDelta,
    ReasoningEnded,
    Step,
    ToolCall,
    finish_reason_for,
)
from stages.values.schema import Schema

FAILED_CALLS = frozenset(["malformed_call", "cut_off_call", "ambiguous_call", "stranded_call", "empty_wrapper"])
_TOKEN_FIELDS = ("token_ids", "logprobs")  # from which a client could read the text back


class Terms:
    """With `insists` false, only the lack of a required call makes a turn lost."""

    def __init__(self, request: Request, insists: bool) -> None:
        self._request, self._insists = request, insists
        self.notes: list[str] = []  # their kinds
        self.lost = False
        self._stops = StopStrings(request.stops) if request.stops else None
        self._calls = 0  # whole ones that were let through
        self._indexes = 0  # calls that were begun, whole or not
        self._index_of: dict[int, int] = {}  # what the client knows each of this attempt's calls by
        self._failed = False  # the output so far ends with a call that failed
        self._spoke = self._reasoned = self._reasoning_ended = False
        self._mute = False  # an earlier attempt has given the text of the answer
        self._gap = ""  # between the reasoning of two attempts

    @property
    def stop(self) -> str | None:
        """The stop string that the answer has reached."""
        return self._stops.matched if self._stops else None

    def again(self) -> None:
        """Get ready for another attempt at a lost turn."""
        self.notes.append("retried")
        self.lost = self._failed = self._reasoning_ended = False
        self._index_of, self._mute, self._gap = {}, self._spoke, "\n\n" if self._reasoned else ""

    def apply(self, update: Update) -> Update:
        """What the client gets of an update."""
        events: list[Event] = []
        extra = self._without_reasoning(update) if self._request.hides_reasoning else update.extra
        stop = self.stop
        for event in update.step.events:
            if type(event) is Finished:
                return self._finish(update.index, events, extra or Extra(), "stop" if self.stop else event.reason)
            if self._stops is not None and self._stops.matched != stop:  # this comes after the stop string
                continue
            if type(event) is ContentDelta:
                self._answer(event, events)
            elif type(event) is ReasoningDelta:
                self._reasoning(event, events)
            elif type(event) is Note:
                self.notes.append(event.kind)
                self._failed |= event.kind in FAILED_CALLS and not _is_given_back(event, update.step)
            elif isinstance(event, (ToolCall, CallDelta, CallAborted)):
                self._call(event, events)
        return Update(update.index, Step(tuple(events)), extra)

    def flush(self, update: Update) -> Update:
        """The same for the last text of a reply that has failed."""
        return Update(update.index, Step((*self.apply(update).step.events, *self._held())))

    def _answer(self, event: ContentDelta, events: list[Event]) -> None:
        if not event.text.isspace():
            self._spoke, self._failed = True, False
        if self._mute:
            return
        if self._stops is None:
            events.append(event)
        elif text := self._stops.feed(event.text):
            events.append(ContentDelta(text))

    def _reasoning(self, event: ReasoningDelta, events: list[Event]) -> None:
        if not self._request.hides_reasoning:
            events.append(ReasoningDelta(self._gap + event.text) if self._gap else event)
        self._reasoned, self._gap = True, ""

    def _held(self) -> list[Event]:
        return [ContentDelta(text)] if self._stops is not None and (text := self._stops.flush()) else []

    def _call(self, event: ToolCall | CallDelta | CallAborted, events: list[Event]) -> None:
        events += self._held()
        if not isinstance(event, CallAborted) and event.name is not None:
            if refusal := self._refusal(event.name, event.arguments):
                self.notes.append(refusal)
                return
            self._index_of[event.index] = self._indexes
            self._indexes += 1
        if event.index in self._index_of:
            events.append(replace(event, index=self._index_of[event.index]))
            self._calls += isinstance(event, ToolCall) or (isinstance(event, CallDelta) and event.done)

    def _refusal(self, name: str, arguments: str) -> str | None:
        """The note for a call that the request does not allow."""
        request = self._request
        if not request.offered:
            return "unwanted_call"
        if request.forced:  # and so the call is whole, never live
            if name not in request.functions or request.named not in ("", name):
                return "unwanted_call"
            schema = Schema(request.functions[name]["function"].get("parameters"))
            if not loads(arguments).keys() >= set(schema.required):
                return "incomplete_call"
        return "extra_call" if self._calls and not request.parallel else None

    def _without_reasoning(self, update: Update) -> Extra | None:
        """An update's further fields, less those that would give the reasoning away."""
        step = update.step
        in_answer = not step.reasoning and (self._reasoning_ended or bool(step.content))
        if step.reasoning:  # a second think block may follow the first
            self._reasoning_ended = False
        self._reasoning_ended |= bool(step.content) or ReasoningEnded() in step.events
        if (extra := update.extra) is None or in_answer:
            return extra
        choice = {name: value for name, value in extra.choice.items() if name not in _TOKEN_FIELDS}
        return Extra(choice, {}, extra.calls) if choice or extra.calls else None

    def _finish(self, index: int, events: list[Event], extra: Extra, reason: FinishReason) -> Update:
        events += self._held()
        wants_call = self._request.forced or (self._insists and (self._failed or self._mute) and not self.stop)
        if wants_call and not (self._calls or reason == "length"):
            self.lost = True
            return Update(index, Step(tuple(events)))
        choice: Json = {} if self.stop else extra.choice  # the server's account of the end is not the client's
        if self.notes:
            choice["unbraid_notes"] = list(dict.fromkeys(self.notes))
        calls = {self._index_of[each]: fields for each, fields in extra.calls.items() if each in self._index_of}
        events.append(Finished(finish_reason_for(reason, bool(self._calls))))
        return Update(index, Step(tuple(events)), Extra(choice, extra.message, calls), self.stop)


def _is_given_back(note: Note, step: Step) -> bool:
    """Whether what failed as a call has gone to the client as text."""
    return bool(raw := note.raw.strip()) and raw in step.content
