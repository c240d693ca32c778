"""The inline runner: a graph's stages called directly, with no event loop. `Parser` and `parse` are its public face."""

import time
from collections.abc import Callable
from typing import Any

from pipeline._custom import Timers
from pipeline._message import message_of
from pipeline._plan import EMPTY, GONE, Plan, feed_through, free, plan_of
from pipeline._sources import as_text
from stages.base import NOTHING_TO_SKIP, listed
from stages.events import Finished, Message, ReasoningEnded, Step
from stages.items import Finish
from stages.keywords import OptionArguments
from stages.merger import join_lanes
from stages.options import Options


class Runner:
    """Most deltas give one item, of the same kind as the last delta did. So the runner remembers a *short cut* for that
    kind: the first stage after the scanner that wants it, and the kinds that need no further stage from there. Feeding
    a stage may change what it skips, so any step that takes the long way forgets the short cut.
    """

    __slots__ = (
        "_error", "_first", "_is_over", "_kind", "_leaving", "_slot", "_stage", "_was_told", "finished", "plan",
        "reasoning_ended", "stages", "timers",
    )  # fmt: skip

    def __init__(self, plan: Plan, options: Options, clock: Callable[[], float]) -> None:
        self.plan = plan
        self.stages = plan.build(options)
        self.timers: Timers | None = plan.timers(self.stages, clock)
        self.reasoning_ended = self.finished = False
        self._first = self._stage = self.stages[0]
        self._kind: object = None
        self._slot = 0
        self._leaving = NOTHING_TO_SKIP
        self._is_over = self._was_told = False  # and whether that was by a call to `finish`
        self._error: BaseException | None = None

    def feed(self, delta: Any) -> Step:
        if type(delta) is not str or self._is_over:
            delta = self._checked(delta)
            if self.finished:
                return EMPTY
        try:
            item = self._first.take(delta)
            if item is None:
                return EMPTY
            if type(item) is not self._kind and (type(item) is list or not self._find_short_cut(type(item))):
                return self._step(0, listed(item))
            item = self._stage.take(item)
            if type(item) in self._leaving:
                return Step((item,))
            return EMPTY if item is None else self._step(self._slot, listed(item))
        except BaseException as error:
            self._end(error)
            raise

    def finish(self, reason: Any, text: Any) -> Step:
        text = self._checked(text)
        return self.finish_with(Finish("stop", text, False) if reason is None else Finish(reason, text))

    def finish_with(self, finish: Finish) -> Step:
        try:
            step = EMPTY if self.finished else self._step(-1, self.plan.last_items(finish))
        except BaseException as error:
            self._end(error)
            raise
        self._was_told = True
        return step

    def wake(self) -> Step:
        if self.timers is None or (slot := self.timers.take_due()) is None:
            return EMPTY
        try:
            return self._step(slot, self.timers.wake(slot, self.stages[slot]))
        except BaseException as error:
            self._end(error)
            raise

    def _find_short_cut(self, kind: type) -> bool:
        for slot in self.plan.route_of(kind).slots:
            if kind not in self.stages[slot].skips:
                self._kind, self._slot, self._stage = kind, slot, self.stages[slot]
                self._leaving = self.stages[-1].skips if self.plan.is_before_last[slot] else NOTHING_TO_SKIP
                return True
        return False

    def _step(self, slot: int, items: list[Any]) -> Step:
        """The long way, for items that have left a slot. Each stage takes all of them in turn, as its actor would."""
        self._kind = None
        plan, stages = self.plan, self.stages
        items = feed_through(plan.following[slot], stages, items)
        if items and slot < len(plan.trunk):
            items = feed_through(plan.tail, stages, self._through_lanes(items))
        if not items:
            return EMPTY
        if not self.reasoning_ended:
            for item in items:
                if type(item) is ReasoningEnded:
                    self.reasoning_ended = True
        if type(items[-1]) is Finished:
            self.finished = True
            self._end(None)
        return Step(tuple(items))

    def _through_lanes(self, items: list[Any]) -> list[Any]:
        """Each item goes through its own lane, if it has one. The finish goes through all."""
        plan = self.plan
        out: list[Any] = []
        for item in items:
            if (kind := type(item)) is Finish:
                flushed: list[Any] = []
                for lane in plan.lanes:
                    self._through(lane, item, flushed)
                return join_lanes([out], item, [flushed])
            self._through((plan.routes.get(kind) or plan.route_of(kind)).lane, item, out)
        return out

    def _through(self, lane: list[int], item: Any, out: list[Any]) -> None:
        if len(lane) > 1:
            out.extend(feed_through(lane, self.stages, [item]))
        elif lane and type(item) not in (stage := self.stages[lane[0]]).skips:
            stage.put(item, out)
        else:
            out.append(item)

    def _checked(self, delta: Any) -> Any:
        if self._was_told:
            raise RuntimeError("this parser has finished: make a new Parser for each stream")
        if self._error is not None:
            raise RuntimeError("this parser has failed: make a new Parser for each stream") from self._error
        if type(delta) is str:
            return delta
        if isinstance(delta, Finish):
            raise TypeError("a Parser takes only text: end the stream with parser.finish(reason)")
        return as_text(delta)

    def _end(self, error: BaseException | None) -> None:
        self._is_over, self._error, self.timers = True, error, None
        self._first = self._stage = GONE
        free(self.stages)


def parse_whole(text: Any, reason: Any, graph: Any, options: OptionArguments) -> Message:
    if options.get("start") is None and options.get("prompt") is None:
        options["start"] = "unknown"
    return message_of(Runner(plan_of(graph), Options(**options), time.monotonic).finish(reason, text).events)
