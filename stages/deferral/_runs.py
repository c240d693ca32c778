"""Holds runs of calls until what follows shows whether the model made them.

Runs leave in order, each with the text that followed it, so nothing overtakes one that is held. Two more things wait
here: calls that end right at the think closer, until the answer shows whether they were *stranded*, and everything from
a tool's result that the model *invented*.
"""

from itertools import groupby
from typing import Any

from msgspec.structs import replace

from stages import sentences
from stages.deferral import _rules as rules
from stages.deferral._output import Output
from stages.deferral._run import JOINING, Run
from stages.events import ContentDelta, Note, NoteKind, ReasoningDelta
from stages.items import (
    NO_SETTING,
    Argument,
    Attempt,
    Finish,
    Item,
    Key,
    Marker,
    Opened,
    Piece,
    Quoted,
    Stranded,
    Withdrawn,
    raw_text,
)
from stages.options import Options

_STOP = Finish()


class Runs:
    __slots__ = (
        "_invented",
        "_live",
        "_options",
        "_quotable",
        "_stranded",
        "called",
        "held",
        "is_wary",
        "output",
        "size",
    )

    def __init__(self, options: Options) -> None:
        self._options = options
        self.output = Output()
        self.held: list[Run] = []
        self.size = 0  # characters that are held
        self.called = False
        self.is_wary = False  # the answer may really be more reasoning
        self._live: bool | None = None  # whether the parts of the open call are passed on; None if there is none
        self._stranded: tuple[Run, list[Item] | None] | None = None  # and what has followed, if it is still held
        self._invented: list[Item] | None = None  # all from a result marker on
        self._quotable: list[str] | None = None

    def is_idle(self) -> bool:
        """Whether text and the parts of a live call would only be passed on."""
        return not self.held and self._live is not False and self._stranded is None and self._invented is None

    def feed(self, item: Any) -> None:
        kind = type(item)
        if self._stranded is not None and self._waits_for_answer(item):
            return
        if self._invented is not None:
            self._after_result(item)
        elif kind is ReasoningDelta or kind is ContentDelta:
            self._text(item.text)
        elif kind is Attempt:
            self._attempt(item)
        elif kind is Marker:
            self._marker(item)
        elif kind is Opened:
            self._opened(item)
        elif kind is Quoted:
            self._quoted(item.since)
        elif isinstance(item, (Key, Piece, Argument, Withdrawn)):
            if self._live:
                self.output.items.append(item)
            self._live = None if kind is Withdrawn else self._live
        elif self.held:
            self.held[-1].rest.append(item)
            if kind is Note and self.output.in_reasoning:  # another opener, so the model was still thinking
                self._drafts(self.held)
        else:
            self.output.items.append(item)

    def finish(self, end: Marker | None, finish: Finish) -> None:
        if self._stranded is not None:
            self._end_stranded(finish.reason == "stop")
        invented, self._invented = self._invented, None
        if invented is not None:
            if self.called or any(run.verdict(_STOP, run is self.held[-1]) for run in self.held):
                self._release(_STOP)
                first, raw = invented[0], "".join(map(raw_text, invented))
                assert isinstance(first, Marker)
                self.output.markup(
                    Marker(raw, first.offset, first.gap, "dropped", note=Note("invented_result", first.offset, raw))
                )
            else:
                self._as_prose(invented)
        self._release(finish)
        if self.output.in_reasoning and end is not None and self.output.has_reasoning:
            self.output.note(Note("unclosed_reasoning", end.offset, ""))
        self.output.finish(end, finish)

    def _text(self, text: str) -> None:
        held = self.held
        if not held:
            self.output.text(text)
            return
        self.size += len(text)
        last = held[-1]
        last.hear(text)
        if last.is_heard and not last.is_draft:  # only the first run is ever judged, so it is the only one
            return
        for run in reversed(held):
            if len(run.after) >= sentences.LONGEST:
                break
            run.after += text[: sentences.LONGEST]
        if last.words:
            self._release(None)

    def _need(self, call: Attempt | Opened) -> rules.Need:
        need = rules.need_of(call, self.output.in_reasoning)
        return rules.stricter(need, "the end") if self.is_wary else need

    def _opened(self, opened: Opened) -> None:
        held = self.held
        if held and self.output.in_reasoning and held[-1].words not in JOINING:
            self._drafts(held)
        elif held and not held[-1].words:
            self._settle_by_call()
        if self._options.live and not self.output.in_reasoning:
            self._live = not self.held and rules.is_settled_by_a_call(opened, self._need(opened))
            if self._live:
                self.output.call(opened)

    def _attempt(self, attempt: Attempt) -> None:
        is_live, self._live = bool(self._live), None
        if self.held and not self.held[-1].words:
            self._settle_by_call()
        need = self._need(attempt)
        if attempt.failure or self.output.in_reasoning:
            need = rules.need_if_amiss(
                attempt, need, self.output.in_reasoning, self._options.tools.offers(attempt.name)
            )
        if self._options.quotable and self._is_quotable(attempt):
            need = rules.stricter(need, "the end")
        held = self.held
        if not held and (attempt.failure or attempt.then != "text") and rules.is_settled_by_a_call(attempt, need):
            self._deliver(attempt)
            return
        self.size += len(attempt.raw)
        if held and held[-1].takes(attempt):
            held[-1].add(attempt, need)
        else:
            held.append(Run(attempt, "never" if attempt.failure and self.output.in_reasoning else need, is_live))
        self._release(None)

    def _settle_by_call(self) -> None:
        """Another call has come directly after the last that is held."""
        run = self.held[0]
        if len(self.held) == 1 and len(run.calls) == 1 and rules.is_settled_by_a_call(run.calls[0], run.need):
            self.held = []
            self._leave(run, True)

    def _is_quotable(self, attempt: Attempt) -> bool:
        """Whether a message of the conversation holds the call, blanks aside."""
        if self._quotable is None:
            self._quotable = ["".join(text.split()) for text in self._options.quotable]
        raw = "".join(attempt.raw.split())
        return any(raw in text for text in self._quotable)

    def _quoted(self, since: int) -> None:
        for run in reversed(self.held):
            if run.offset < since:
                break
            run.has_closed = True
        self._release(None)

    def _marker(self, marker: Marker) -> None:
        kind, output = marker.kind, self.output
        if kind == "answer" and output.in_reasoning:
            self._end_reasoning(marker)
        elif kind in ("think", "answer"):
            self._release(_STOP)
            output.markup(marker)
            output.start_reasoning() if kind == "think" else output.start_answer()
        elif kind == "result" and not output.in_reasoning and (self.held or self.called):
            self._invented = [marker]
        elif kind in ("closer", "result") or (kind in ("discard", "empty") and rules.is_mentioned(marker)):
            self._text(marker.raw)
        elif kind == "empty" and output.in_reasoning:
            self.feed(Note("empty_wrapper", marker.offset, marker.raw))
            self._text(marker.raw)
        elif kind == "stray":
            self._stray_closer(marker)
        elif kind == "empty":
            self._drop(marker, "empty_wrapper")
        else:
            if self.held and rules.is_prose_in_a_message(marker):
                run = self.held[-1]
                run.calls[-1] = rules.failed(run.calls[-1])
            self._drop(marker, None)

    def _stray_closer(self, closer: Marker) -> None:
        """A think closer in the answer shows that the calls before it were drafts, if prose followed them."""
        if rules.marks_drafts(closer):
            self._drafts([run for run in self.held if run.words or run is not self.held[-1]])
        if rules.is_alone(closer):
            self._drop(closer, "stray_closer")
        else:
            self._text(closer.raw)

    def _drop(self, marker: Marker, why: NoteKind | None) -> None:
        marker = replace(marker, note=Note(why, marker.offset, marker.raw)) if why else marker
        if self.held:
            self.held[-1].rest.append(marker)
        else:
            self.output.markup(marker)

    def _drafts(self, runs: list[Run]) -> None:
        for run in runs:
            run.is_draft = True
        self._release(None)

    def _end_reasoning(self, closer: Marker) -> None:
        run = self.held[-1] if self.held else None
        if run and closer.raw and not run.words and run.verdict(_STOP, True) and not run.attempts[-1].failure:
            self._stranded = run, [closer] if self._options.runs_stranded else None
            if self._options.runs_stranded:
                self.output.announce_end()
                return
        self._close_reasoning(closer)

    def _close_reasoning(self, closer: Marker) -> None:
        self._drafts(self.held)
        self.output.markup(closer)
        self.output.start_answer(may_think_again=closer.setting is not NO_SETTING and not self._options.marker_tokens)

    def _waits_for_answer(self, item: Any) -> bool:
        """Calls that end right at the think closer are stranded if nothing follows. Says whether the item is held."""
        assert self._stranded is not None
        is_text = isinstance(item, (ReasoningDelta, ContentDelta))
        if (is_text and not item.text.isspace()) or isinstance(item, (Attempt, Opened, Note)):
            self._end_stranded(False)
        elif (waiting := self._stranded[1]) is not None:
            self.size += len(raw_text(item))
            waiting.append(item)
            return True
        return False

    def _end_stranded(self, is_stranded: bool) -> None:
        assert self._stranded is not None
        (run, waiting), self._stranded = self._stranded, None
        if is_stranded:
            self.output.items.append(Stranded(tuple(run.attempts), run.offset, run.raw))
        if waiting is not None:
            closer, *rest = waiting
            assert isinstance(closer, Marker)
            if is_stranded:
                self.held = []
                self._leave(run, True, closed=True)
            self._close_reasoning(closer)
            for item in rest:
                self.feed(item)

    def _after_result(self, item: Any) -> None:
        """A think closer shows that the result was imagined while thinking, and the calls before it were drafts."""
        assert self._invented is not None
        self._invented.append(item)
        self.size += len(raw_text(item))
        if type(item) is Marker and item.kind == "stray" and rules.marks_drafts(item):
            invented, self._invented = self._invented, None
            self._as_prose(invented)

    def _as_prose(self, invented: list[Item]) -> None:
        for item in invented:
            self._text(item.raw) if type(item) is Marker and item.kind == "result" else self.feed(item)

    def _release(self, finish: Finish | None) -> None:
        """Let go of the runs at the front that can be judged."""
        held = self.held
        if held:
            spoilt = -1 if finish is None else _last_with_leftover(held)
            gone = 0
            while gone < len(held) and (is_real := held[gone].verdict(finish, gone == len(held) - 1)) is not None:
                run, gone = held[gone], gone + 1
                if is_real and run.offset <= spoilt:
                    run.calls = [rules.failed(each) if type(each) is Attempt else each for each in run.calls]
                self._leave(run, is_real)
            del held[:gone]
        if not held:
            self.size = 0

    def _leave(self, run: Run, is_real: bool, closed: bool = False) -> None:
        output, attempts = self.output, run.attempts
        is_whole = any(not attempt.failure for attempt in attempts)
        if is_real and output.in_reasoning and not is_whole:
            is_real = False
        if is_real and output.in_reasoning and not closed:
            output.note(Note("unclosed_reasoning", run.offset, ""))
            output.note(Note("call_in_reasoning", run.offset, run.raw))
        if not is_real:
            if run.is_live:
                output.items.append(Withdrawn())
            output.note(Note("quoted_call" if is_whole else attempts[0].failure or "quoted_call", run.offset, run.raw))
        calls: list[Any] = run.calls if is_real else [each.raw if type(each) is Attempt else each for each in run.calls]
        for kind, alike in groupby(calls + run.rest, type):
            if kind is str:
                output.text("".join(alike))
            elif kind is Attempt:
                for attempt in alike:
                    self._deliver(attempt)
            elif kind is Marker:
                for marker in alike:
                    output.markup(marker)
            else:
                output.items += alike
        self.size -= sum(len(attempt.raw) for attempt in attempts) + run.size

    def _deliver(self, attempt: Attempt) -> None:
        self.called = self.called or not attempt.failure
        self.output.call(attempt)


def _last_with_leftover(runs: list[Run]) -> int:
    """The offset of the last run whose prose shows that a value went on, or -1. Any run before may hold that value."""
    for run in reversed(runs):
        leftover = run.calls[-1].leftover
        if run.words and leftover and leftover("".join([each for each in run.rest if type(each) is str])):
            return run.offset
    return -1
