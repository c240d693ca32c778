"""Keeps an attempt's calls back until its end, when it is known whether any of them has failed.

Whatever comes after a call waits with it, so that the order stays. There is one exception: a call that has been open
for long enough *goes live*, so that a long one does not look like a hang. All before it then goes too. Its closing
brace still waits.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import trio

from pipeline.serving.live import Resumer
from pipeline.serving.updates import CallEvent
from stages.dialects import AUTO, Dialect
from stages.errors import LimitError
from stages.events import CallAborted, CallDelta, Event, Finished, ToolCall
from stages.items import Finish
from stages.mentions import REACH
from stages.options import Options
from stages.reports import Attempt, Opened
from stages.scanner import Scanner

_MOST_PLACES = 1000  # of a tool's name in the conversation that are read, the latest first: some 10 ms of work


def may_quote(name: str, texts: Sequence[str], dialect: Dialect = AUTO) -> bool:
    """Whether a call to this tool opens in one of the texts, so that the model might only be repeating it.

    It decides only when a call is sent. Whether it is a quotation is the parser's verdict, once the call is whole.
    """
    options = Options(tools=[{"name": name, "input_schema": {}}], dialect=dialect, start="content", arguments="live")
    for excerpt in islice(_excerpts(name, texts), _MOST_PLACES):
        items: list[Any] = []
        with suppress(LimitError):
            Scanner(options).put(Finish("length", excerpt), items)
        if any(
            (each.head if type(each) is Attempt else each).name == name
            for each in items
            if type(each) in (Opened, Attempt)
        ):
            return True
    return False


def _excerpts(name: str, texts: Sequence[str]) -> Iterator[str]:
    for text in reversed(texts):
        at = len(text)
        while (at := text.rfind(name, 0, at)) >= 0:
            yield text[max(at - REACH, 0) : at + len(name) + REACH]


class Holder:
    """`patience` is the seconds for which a call is open before it goes live. `quotable` is as for a parser."""

    def __init__(self, patience: float, quotable: Sequence[str]) -> None:
        self.patience, self._quotable = patience, quotable
        self.dialect = AUTO  # the model's, once that is known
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
        names = {fragments[0].name for _, fragments, _ in self._open.values()}
        if any(may_quote(name, self._quotable, self.dialect) for name in names if name):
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
