"""Holds calls until what follows shows whether the model made them.

A *run* is calls with only blanks or a comma between them. It is judged as one, by the setting of its first call. Runs
leave in order, each with the text that followed it, so nothing overtakes one that is held.
"""

from typing import Any

from stages import sentences
from stages.deferral import _rules as rules
from stages.deferral._output import Output
from stages.events import ContentDelta, Note, ReasoningDelta
from stages.options import Options
from stages.spans import Attempt, Finish, Item, Marker, Opened, Quoted, Stranded, Withdrawn, raw_text

_STOP = Finish()
_JOINING = ("", ",", ";")


class Run:
    __slots__ = (
        "after",
        "calls",
        "has_closed",
        "is_draft",
        "is_heard",
        "is_live",
        "need",
        "offset",
        "rest",
        "size",
        "words",
    )

    def __init__(self, first: Attempt, need: rules.Need, is_live: bool) -> None:
        self.offset, self.need, self.is_live = first.offset, need, is_live
        self.calls: list[Any] = [first]  # with the text between them
        self.rest: list[Any] = []  # what has followed, up to the next run
        self.after = ""  # the start of the prose that has followed, passing over later calls
        self.words = ""  # the first two characters of the rest that are not blank
        self.size = 0  # the length of its text, from the first of those
        self.is_heard = False  # more prose can change nothing, unless there is too much
        self.has_closed = False  # a quotation around it
        self.is_draft = False  # reasoning went on after it

    @property
    def attempts(self) -> list[Attempt]:
        return [each for each in self.calls if type(each) is Attempt]

    def takes(self, attempt: Attempt) -> bool:
        """Whether a call belongs to this run: nothing has come between, and it stands in the same quotation."""
        ours, its = self.calls[0].setting, attempt.setting
        is_alike = its.within == ours.within and (its.place == "indented" or ours.place != "indented")
        return is_alike and self.words in _JOINING and not any(type(each) is Marker for each in self.rest)

    def add(self, attempt: Attempt, need: rules.Need) -> None:
        self.calls += *self.rest, attempt
        self.rest, self.after, self.words, self.size = [], "", "", 0
        self.need = "never" if need == "never" else self.need

    def hear(self, text: str) -> None:
        """Prose has followed."""
        self.rest.append(text)
        if len(self.words) < 2:
            text = text if self.words else text.lstrip()
            self.words += (text[:1] + text[1:].lstrip()[:1]).strip()
        self.size += len(text)
        if self.size > rules.LITTLE_PROSE and self.need == "little prose":
            self.is_draft |= self.size - len(text) + len(text.rstrip()) > rules.LITTLE_PROSE and not text.isspace()

    def verdict(self, finish: Finish | None, is_last: bool) -> bool | None:
        """Whether the calls are real. None means that it is too early to say, which never happens at the `finish`."""
        first, need = self.calls[0], self.need
        if self.has_closed or self.is_draft or need == "never":
            return False
        has_prose = not is_last or self.words not in _JOINING or (finish is not None and self.words != "")
        if first.setting.mark and has_prose:
            closes = _closes(first.setting.mark, self.after, finish is not None)
            if closes is not False:
                return None if closes is None else False
        if need == "the end" and has_prose:
            return False
        if need == "little prose" and not is_last:
            return False
        goes_on: bool | None = False
        if need != "anything" and has_prose:
            is_link = first.bare and self.after.startswith("(")
            goes_on = is_link or sentences.goes_on(self.after, finish is not None and finish.reason == "stop")
            if goes_on or (goes_on is None and finish is not None and self.after.strip()):
                return False
        if finish is None:
            self.is_heard = has_prose and goes_on is False
            return None
        if need in ("anything", "no sentence") and not first.setting.within:
            return True
        return finish.reason == "stop" and (finish.stated or not has_prose)


def _closes(mark: str, after: str, complete: bool) -> bool | None:
    """Whether the text after a run begins with the mark that matches the one before it."""
    rest = after.lstrip().removeprefix("\\")
    if len(rest) <= len(mark) and not complete and len(after) < sentences.LONGEST and mark.startswith(rest):
        return None
    return rest.startswith(mark) and (len(mark) == 3 or not rest[1:2].isalnum())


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

    @property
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
        elif isinstance(item, rules.LIVE_PARTS):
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
        if held and self.output.in_reasoning and held[-1].words not in _JOINING:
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
        else:
            if kind in ("stray", "empty"):
                note = Note("stray_closer" if kind == "stray" else "empty_wrapper", marker.offset, marker.raw)
                marker = Marker(marker.raw, marker.offset, marker.gap, "dropped", note=note)
            if kind == "stray":
                self._drafts([run for run in self.held if run.words or run is not self.held[-1]])
            self.held[-1].rest.append(marker) if self.held else output.markup(marker)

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
        is_think_closer = closer.setting is not rules.NO_SETTING
        self.output.start_answer(is_think_closer, is_think_closer and not self._options.marker_tokens)

    def _waits_for_answer(self, item: Any) -> bool:
        """Calls that end right at the think closer are stranded if nothing follows. Says whether the item is held."""
        assert self._stranded is not None
        is_text = isinstance(item, (ReasoningDelta, ContentDelta))
        if (is_text and not item.text.isspace()) or isinstance(item, (Attempt, Opened)):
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
            self.output.items.append(Stranded(tuple(run.attempts), run.offset, _markup(run)))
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
        if type(item) is Marker and item.kind == "stray":
            invented, self._invented = self._invented, None
            self._as_prose(invented)

    def _as_prose(self, invented: list[Item]) -> None:
        for item in invented:
            self._text(item.raw) if type(item) is Marker and item.kind == "result" else self.feed(item)

    def _release(self, finish: Finish | None) -> None:
        """Let go of the runs at the front that can be judged."""
        held = self.held
        spoilt = _last_with_leftover(held) if finish is not None and held else -1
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
            output.note(Note("call_in_reasoning", run.offset, _markup(run)))
        if not is_real:
            if run.is_live:
                output.items.append(Withdrawn())
            output.note(
                Note("quoted_call" if is_whole else attempts[0].failure or "quoted_call", run.offset, _markup(run))
            )
        for item in (*run.calls, *run.rest):
            kind = type(item)
            if kind is Attempt:
                self._deliver(item) if is_real else output.text(item.raw)
            elif kind is str:
                output.text(item)
            elif kind is Marker:
                output.markup(item)
            else:
                output.items.append(item)
        self.size -= sum(len(attempt.raw) for attempt in attempts) + run.size

    def _deliver(self, attempt: Attempt) -> None:
        self.called = self.called or not attempt.failure
        self.output.call(attempt)


def _markup(run: Run) -> str:
    return "".join([each if type(each) is str else raw_text(each) for each in run.calls])


def _last_with_leftover(runs: list[Run]) -> int:
    """The offset of the last run whose prose shows that a value went on, or -1. It may be the value of any before it."""
    for run in reversed(runs):
        leftover = run.calls[-1].leftover
        if run.words and leftover and leftover("".join([each for each in run.rest if type(each) is str])):
            return run.offset
    return -1
