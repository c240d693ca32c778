"""Holds one attempt at one choice to the terms of its request: stop strings, allowed calls and hidden reasoning."""

from pipeline.gateway.stops import StopStrings
from pipeline.serving.request import Request
from pipeline.serving.serial import loads
from pipeline.serving.updates import CallEvent, Extra, Update
from stages.events import CallAborted, ContentDelta, Event, Finished, ReasoningDelta, ReasoningEnded, Step

_TOKEN_FIELDS = ("token_ids", "logprobs")  # from which a client could read the text back


class Terms:
    def __init__(self, request: Request, stops: tuple[str, ...]) -> None:
        self._request = request
        self.refusals: list[str] = []  # the kind of note for each call that was not let through
        self.reasoned = False
        self._stops = StopStrings(stops) if stops else None
        self._calls: set[int] = set()  # the indexes of those that were let through, and have not broken
        self._in_answer = False

    @property
    def stop(self) -> str | None:
        """The stop string that the answer has reached."""
        return self._stops.matched if self._stops else None

    def apply(self, update: Update) -> Update:
        """What is left of an update."""
        events: list[Event] = []
        extra = self._without_reasoning(update) if self._request.hides_reasoning else update.extra
        stops, stop = self._stops, self.stop
        for event in update.step.events:
            if type(event) is Finished:
                events += [*self.flush(), Finished("stop") if self.stop else event]
                if self.stop and extra:  # the server's account of the end is not the client's
                    extra = Extra({}, extra.message, extra.calls)
            elif stops is not None and stops.matched != stop:  # this comes after the stop string
                continue
            elif type(event) is ContentDelta and stops is not None:
                events += [ContentDelta(text)] if (text := stops.feed(event.text)) else []
            elif type(event) is ReasoningDelta:
                self.reasoned = True
                events += [] if self._request.hides_reasoning else [event]
            elif isinstance(event, CallEvent):
                events += [*self.flush(), event] if self._lets_through(event) else []
            else:
                events.append(event)
        return Update(update.index, Step(tuple(events)), extra, self.stop)

    def flush(self) -> list[Event]:
        """The text that might have become a stop string."""
        return [ContentDelta(text)] if self._stops is not None and (text := self._stops.flush()) else []

    def _lets_through(self, event: CallEvent) -> bool:
        if isinstance(event, CallAborted):
            was_let, self._calls = event.index in self._calls, self._calls - {event.index}
            return was_let
        if event.name is not None:
            if refusal := self._refusal(event.name, event.arguments):
                self.refusals.append(refusal)
            else:
                self._calls.add(event.index)
        return event.index in self._calls

    def _refusal(self, name: str, arguments: str) -> str | None:
        request = self._request
        if self._calls and not request.parallel:
            return "extra_call"
        if not request.offered or (request.forced and not request.allowed.offers(name)):
            return "unwanted_call"
        # A forced call is whole, never live.
        is_incomplete = request.forced and request.allowed.schema(name).lacks_required(loads(arguments))
        return "incomplete_call" if is_incomplete else None

    def _without_reasoning(self, update: Update) -> Extra | None:
        """An update's further fields, less those that would give the reasoning away."""
        step = update.step
        in_answer = not step.reasoning and (self._in_answer or bool(step.content))
        if step.reasoning:  # a second think block may follow the first
            self._in_answer = False
        self._in_answer |= bool(step.content) or ReasoningEnded() in step.events
        if (extra := update.extra) is None or in_answer:
            return extra
        choice = {name: value for name, value in extra.choice.items() if name not in _TOKEN_FIELDS}
        message = {name: value for name, value in extra.message.items() if name == "refusal"}
        return Extra(choice, message, extra.calls) if choice or message or extra.calls else None
