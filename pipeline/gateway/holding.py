"""Keeps an attempt's calls back until its end, when it is known whether any of them has failed.

Whatever comes after a call waits with it, so that the order stays. There is one exception: a call that has been open
for long enough *goes live*, so that a long one does not look like a hang. All before it then goes too. Its closing
brace still waits.
"""

import math
from collections.abc import Sequence

import trio

from pipeline.serving.live import Resumer
from pipeline.serving.updates import CallEvent
from stages.events import CallAborted, CallDelta, Event, Finished, ToolCall

# How the dialects write what stands around a tool's name.
_AROUND_A_NAME = (
    *('"name": "%s"', '"name":"%s"', "'name': '%s'", '_name": "%s"', '{"%s": {', 'name="%s"', 'tool="%s"'),
    *("function=%s", "functions.%s", "to=%s", "call:%s", "call>%s", "name>%s", "｜>%s", "|>%s", "CALLS]%s", "[%s("),
    *("tool: %s(", "calls>%s(", ">%s<arg_key", '%s\n{"', "<%s>", "Action: %s"),
)


def may_quote(name: str, texts: Sequence[str]) -> bool:
    """Whether one of the texts seems to hold a call to this tool, which the model might only be repeating."""
    signs = [sign % name for sign in _AROUND_A_NAME]
    return any(sign in text for text in texts if name in text for sign in signs)


class Holder:
    """`patience` is the seconds for which a call is open before it goes live. `quotable` is as for a parser."""

    def __init__(self, patience: float, quotable: Sequence[str]) -> None:
        self.patience, self._quotable = patience, quotable
        self.has_sent = False  # the client has had a part of a call, which cannot be taken back
        self._queue: list[list[Event]] = []  # one event each, or what stands for one call
        self._open: dict[int, tuple[float, list[CallDelta], list[Event]]] = {}  # since when, what came, and its place
        self._live: set[int] = set()
        self._resumer = Resumer()

    @property
    def deadline(self) -> float:
        """When `wake` has something to give."""
        return next(iter(self._open.values()))[0] + self.patience if self._open else math.inf

    def take(self, event: Event) -> Sequence[Event]:
        """What may go now."""
        if not isinstance(event, CallEvent):
            if not self._queue:
                return (event,)
        elif type(event) is CallDelta and event.index in self._live and not (event.done or self._queue):
            return list(self._resumer.resumed([event]))
        elif type(event) is not ToolCall and event.index not in self._live:
            self._gather(event)
            return ()
        self._queue.append([event])
        return ()

    def wake(self) -> list[Event]:
        """The calls that are due, and all that is before them."""
        if not self._open or trio.current_time() < self.deadline:
            return []
        if any(may_quote(fragments[0].name or "", self._quotable) for _, fragments, _ in self._open.values()):
            self.patience = math.inf
            return []
        for index, (_, fragments, place) in self._open.items():
            place.append(CallDelta(index, _joined(fragments), fragments[0].id, fragments[0].name))
        self._live.update(self._open)
        self._open, self.has_sent = {}, True
        return list(self._resumer.resumed(self._emptied()))

    def release(self) -> list[Event]:
        """All that is held, at the end. It has a `CallAborted` for each call that went live and did not end well."""
        self._open = {}
        events = list(self._resumer.resumed([*self._emptied(), Finished("stop")]))[:-1]
        return events + self._resumer.unfinished()

    def _gather(self, event: CallEvent) -> None:
        """A call that ends before it is due is sent whole, or not at all."""
        if type(event) is CallDelta and event.name is not None:
            self._queue.append([])
            self._open[event.index] = trio.current_time(), [], self._queue[-1]
        if type(event) is CallAborted:
            self._open.pop(event.index, None)
        elif type(event) is CallDelta and event.index in self._open:
            _, fragments, place = self._open[event.index]
            fragments.append(event)
            if event.done:
                place.append(ToolCall(event.index, fragments[0].id or "", fragments[0].name or "", _joined(fragments)))
                del self._open[event.index]

    def _emptied(self) -> list[Event]:
        queue, self._queue = self._queue, []
        return [event for place in queue for event in place]


def _joined(fragments: list[CallDelta]) -> str:
    return "".join([fragment.arguments for fragment in fragments])
