"""Runs the guards of `then=[...]`: a user's stages that await."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, TypeAlias

from pipeline._graph import name_of
from pipeline._message import joined
from stages import CallAborted, CallDelta, Event, Finish, Finished, Note, ToolCall
from stages.events import Step
from stages.merger import Tally

# It returns a step, or yields any number. One that yields can tell the reader something before it waits.
Guard: TypeAlias = Callable[[Step], Awaitable[Step] | AsyncIterator[Step]]

_ENDINGS = (Finish, Finished)


class _LiveCalls:
    """Shows a guard each live call whole, after its last fragment. The call completes only if the guard keeps both."""

    def __init__(self) -> None:
        self._fragments: dict[int, list[CallDelta]] = {}
        self._shown: dict[str, tuple[ToolCall, CallDelta]] = {}  # by id, in this step
        self._kept: list[CallDelta] = []  # the last fragments that have come back

    def show(self, step: Step) -> Step:
        self._shown, self._kept = {}, []
        events: list[Event] = []
        for event in step.events:
            events.append(event)
            if isinstance(event, CallAborted):
                self._fragments.pop(event.index, None)
            elif isinstance(event, CallDelta):
                self._fragments.setdefault(event.index, []).append(event)
                if event.done and (call := joined(self._fragments.pop(event.index))) is not None:
                    events.append(call)
                    self._shown[call.id] = call, event
        return Step(tuple(events)) if self._shown else step

    def take_back(self, event: Event) -> list[Event]:
        """What is sent on for an event that the guard gave back. A call that it changed is sent again whole."""
        if isinstance(event, CallDelta) and any(
            event.done and event.index == last.index for _, last in self._shown.values()
        ):
            self._kept.append(event)
            return []
        if not (isinstance(event, ToolCall) and event.id in self._shown):
            return [event]
        call, last = self._shown.pop(event.id)
        if (event.name, event.arguments) != (call.name, call.arguments):
            return [CallAborted(last.index), event]
        return [next((each for each in self._kept if each.index == last.index), CallAborted(last.index))]

    def refused(self) -> list[Event]:
        return [CallAborted(last.index) for _, last in self._shown.values()]


class _Link:
    """One guard. The steps that it gives are made consistent before the next guard gets them."""

    def __init__(self, guard: Guard, unreleased: Callable[[], list[Note]]) -> None:
        self._guard, self._unreleased = guard, unreleased
        self._tally, self._live = Tally(), _LiveCalls()

    async def run(self, given: Step) -> AsyncGenerator[Step, None]:
        answer = self._guard(self._live.show(given))
        # A guard that vetoes all of the last step has not taken back the end of the stream.
        ending = [event for event in given.events if isinstance(event, _ENDINGS)]
        if isinstance(answer, Awaitable):
            yield self._checked(await answer, ending, True)
        elif isinstance(answer, AsyncIterator):
            async with aclosing(answer) as steps:  # type: ignore[type-var]
                async for step in steps:
                    yield self._checked(step, ending, False)
            if (last := self._checked(Step(), ending, True)).events:
                yield last
        else:
            raise TypeError(f"{name_of(self._guard)} is not async: write a stage in then=[...] with `async def`")

    def _checked(self, step: object, ending: Sequence[Event], is_last: bool) -> Step:
        if not isinstance(step, Step):
            raise TypeError(f"{self._guard!r} returned {step!r}: a stage in then=[...] must return a Step")
        events = [
            each for event in step.events if not isinstance(event, _ENDINGS) for each in self._live.take_back(event)
        ]
        own = [event for event in step.events if isinstance(event, _ENDINGS)]
        if own or is_last:
            events += [*self._live.refused(), *(self._unreleased() if own and not ending else []), *(own or ending)[:1]]
        tallied: list[Any] = [each for event in events for each in self._tally.feed(event)]
        return Step(tuple(tallied))


class Guards:
    """The guards of one stream. `unreleased` gives the notes for what is still held, if a guard ends the stream."""

    def __init__(self, guards: Sequence[Guard], unreleased: Callable[[], list[Note]]) -> None:
        if callable(guards):
            raise TypeError("then takes a list of async functions: write then=[guard]")
        self._links = [_Link(guard, unreleased) for guard in guards]

    async def run(self, step: Step, first: int = 0) -> AsyncGenerator[Step, None]:
        """What the guards, from the `first` on, make of a step. Close it when you are done with it."""
        if first == len(self._links):
            yield step
            return
        async with aclosing(self._links[first].run(step)) as steps:
            async for each in steps:
                async with aclosing(self.run(each, first + 1)) as results:
                    async for result in results:
                        yield result
