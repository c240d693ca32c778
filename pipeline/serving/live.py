"""Makes live calls fit for a client, which wants them one at a time and cannot take one back.

A parser's live calls may overlap, because a call's closing brace waits until it is known to be real. And one that was
aborted may come again whole.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from stages.events import CallAborted, CallDelta, Event, Finished, Heartbeat, ToolCall


class Resumer:
    """Carries on an aborted call, if it comes again whole and begins with all that was sent of it.

    So an abort is held back until it is known that no such call has followed it.
    """

    def __init__(self) -> None:
        self._open: dict[int, list[CallDelta]] = {}  # the fragments of each live call, by its index
        self._aborted: dict[int, list[CallDelta]] = {}

    def resumed(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if type(event) is CallAborted and event.index in self._open:
                self._aborted[event.index] = self._open.pop(event.index)
            elif type(event) is ToolCall and self._aborted:
                yield from self._resume(event)
            elif type(event) is CallDelta:
                yield from self._give_up() if event.name is not None else ()
                self._open.setdefault(event.index, []).append(event)
                if event.done:
                    del self._open[event.index]
                yield event
            else:
                yield from self._give_up() if type(event) is Finished else ()
                yield event

    def unfinished(self) -> list[Event]:
        """An abort for each call that is still open."""
        return list(map(CallAborted, self._open))

    def _resume(self, call: ToolCall) -> Iterator[Event]:
        """Calls are sent again in their order, so only the earliest can be this one."""
        fragments = self._aborted[index := min(self._aborted)]
        sent = "".join([each.arguments for each in fragments])
        if fragments[0].name == call.name and call.arguments.startswith(sent):
            del self._aborted[index]
            yield CallDelta(index, call.arguments[len(sent) :], done=True)
        else:
            yield from (*self._give_up(), call)

    def _give_up(self) -> list[CallAborted]:
        aborted, self._aborted = self._aborted, {}
        return list(map(CallAborted, aborted))


class Sequencer:
    """Whatever comes while a live call is open waits for it, even a later live call.

    With `forgets`, a call that is aborted while it waits is never seen, and leaves a gap in the indexes.
    """

    def __init__(self, forgets: bool) -> None:
        self._forgets = forgets
        self._live: int | None = None  # the index of the open call
        self._waiting: deque[list[Event]] = deque()  # one event each, or all those of one live call
        self._calls: dict[int, list[Event]] = {}  # the latter by index, while they are open

    def ordered(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            index = event.index if isinstance(event, (CallDelta, CallAborted)) else None
            if type(event) is Finished and self._live is not None:
                yield from self.ordered([*map(CallAborted, [*self._calls, self._live]), event])
            elif self._live in (None, index) or type(event) is Heartbeat:
                yield self._passed(event)
                while self._waiting and self._live is None:
                    yield from map(self._passed, self._waiting.popleft())
            elif index in self._calls:
                self._calls[index].append(event)
                if type(event) is CallAborted and self._forgets:
                    self._calls[index].clear()
                if not _stays_open(event):
                    del self._calls[index]
            else:
                self._waiting.append([event])
                if type(event) is CallDelta and event.name is not None and not event.done:
                    self._calls[event.index] = self._waiting[-1]

    def _passed(self, event: Event) -> Event:
        if type(event) is CallDelta and event.name is not None:
            self._live = event.index
            self._calls.pop(event.index, None)
        if isinstance(event, (CallDelta, CallAborted)) and not _stays_open(event):
            self._live = None
        return event


def _stays_open(event: Event) -> bool:
    return type(event) is CallDelta and not event.done
