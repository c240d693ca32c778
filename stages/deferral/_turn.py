"""Holds runs of calls until the rules can say whether the model made them, and then sends them on as calls or as text.

Runs wait in one queue and leave in order, each with the text that followed it, so nothing overtakes one that is held. A
run that is text leaves as soon as that is sure. A real one leaves when the turn ends, unless it opens the answer.

The turn stops at its first failed call: any call after that is withheld. Two more things wait here. Calls that end
right at the think closer wait for the answer to show whether they were *stranded*. And all from a tool's result on
waits to be dropped, because the model *invented* it.
"""

from typing import Any

from stages import debris
from stages.deferral import _rules as rules
from stages.deferral._output import Output
from stages.deferral._run import Ending, Part, Run, text_of
from stages.dialects import Form
from stages.events import ContentDelta, Note, NoteKind, ReasoningDelta
from stages.items import Finish
from stages.mentions import Quotable, Setting, closes_quotation, leads_in, open_marks
from stages.options import Options
from stages.remarks import disowns
from stages.reports import Argument, Attempt, Key, Marker, Opened, Piece, Unreturned, Withdrawn, raw_text


class Turn:
    __slots__ = (
        "_answer", "_broken_end", "_earlier", "_follows_text", "_has_called", "_has_failed", "_options", "_quotable",
        "_runs", "_stranded", "_waiting", "is_streaming", "output", "size",
    )  # fmt: skip

    def __init__(self, options: Options) -> None:
        self._options = options
        self._quotable = Quotable(options.quotable) if options.quotable else None
        self.output = Output(debris.Stranger(options.tools) if options.family_unknown else None)
        self._runs: list[Run] = []
        self.size = 0  # characters that are held
        self.is_streaming = False  # the parts of the open call are passed on
        self._answer: Part = "answer"
        self._has_called = self._has_failed = False
        self._follows_text = False  # the last run stayed text, though it stood in no quotation
        self._broken_end = -1  # the offset after the last broken call in reasoning
        self._earlier: Setting | None = None  # of the last run in the answer
        self._stranded: Run | None = None
        self._waiting: list[Any] | None = None  # all from the closer after a stranded run, or from an invented result

    def passes_text(self) -> bool:
        """Whether more text in the same lane would only be passed on."""
        return not self._runs and self._stranded is None and self._waiting is None and self.output.is_flowing()

    def doubt_answer(self, part: Part) -> None:
        self._answer = part

    def fail(self, note: Note) -> None:
        """The model made a call that cannot be returned, so no later one is."""
        self._has_failed = True
        self.output.note(note)

    def feed(self, item: Any) -> None:
        if (self._stranded is not None or self._waiting is not None) and self._waits(item):
            return
        kind = type(item)
        if kind is ReasoningDelta or kind is ContentDelta:
            self._text(item.text)
        elif kind is Attempt:
            self._attempt(item)
        elif kind is Opened:
            self._opened(item)
        elif kind is Marker:
            self._marker(item)
        elif isinstance(item, (Key, Piece, Argument, Withdrawn)):
            if self.is_streaming:
                self.output.items.append(item)
            self.is_streaming &= not isinstance(item, Withdrawn)
        else:
            self._other(item)

    def finish(self, end: Marker | None, finish: Finish) -> None:
        output = self.output
        ending: Ending = "length" if finish.reason == "length" else "stop" if finish.stated else "unstated"
        self._has_failed |= finish.withholds
        if self._stranded is not None:
            self._end_stranded(self._stranded, ending != "length")
        if self._waiting is not None:
            self._end_invented(self._waiting)
        if ending == "length" and self._options.start == "unknown" and not output.had_reasoning():
            for run in self._runs:  # it may be reasoning that was cut
                run.part = "likely answer"
        self._end_runs(ending)
        if end is not None:
            if end.setting.before:
                self._check_debris(end.setting, end.offset, None)
            if output.in_reasoning and output.had_reasoning():
                output.note(Note("unclosed_reasoning", end.offset, ""))
        output.finish(end, finish, self._has_called or self._has_failed)

    # Taking items in

    def _text(self, text: str) -> None:
        if not self._runs:
            self.output.text(text)
            return
        self.size += len(text)
        if self._runs[-1].hear(text) and len(self._runs) == 1:
            self._release_text()

    def _other(self, item: Any) -> None:
        """A note from the scanner, or an item of the user's."""
        if self._runs:
            self._runs[-1].keep(item)
        else:
            self.output.items.append(item)
        if type(item) is Note and self.output.in_reasoning:  # about another opener, so the model was still thinking
            self._broken_end = item.offset + len(item.raw) if item.kind == "malformed_call" else self._broken_end
            self._were_drafts(True)

    def _opened(self, head: Opened) -> None:
        runs, output = self._runs, self.output
        joins = bool(runs) and runs[-1].takes(head)
        if joins:
            runs[-1].newest = head
            if len(runs) == 1 and runs[0].is_first and (runs[0].is_sure or rules.is_real(runs[0])):
                self.size = 0
                self._send_real(runs[0], runs[0].take_calls())
        elif runs and output.in_reasoning:
            self._were_drafts(True)
        if head.is_live and not (output.in_reasoning or self._has_failed):
            self.is_streaming = (joins and len(runs) == 1 and runs[0].is_live) if runs else rules.may_stream(head)
            if self.is_streaming:
                output.call(head)
        head.is_live = self.is_streaming

    def _attempt(self, attempt: Attempt) -> None:
        runs, output, head = self._runs, self.output, attempt.head
        self.is_streaming = False
        self.size += len(attempt.raw)
        if not (runs and (runs[-1].newest is head or runs[-1].takes(head))):
            if runs:
                runs[-1].is_last = False
            is_first = not runs and output.is_at_start()
            part: Part = "reasoning" if output.in_reasoning else self._answer
            runs.append(Run(head, part, is_first, self._quotable))
            runs[-1].earlier = self._earlier
            runs[-1].follows_broken = (
                self._broken_end >= 0 and head.offset - len(head.setting.gap()) <= self._broken_end
            )
            self._earlier = None if output.in_reasoning else head.setting
        runs[-1].add(attempt, head.is_live)
        if output.in_reasoning and attempt.failure is None and head.name not in self._options.tools.names:
            runs[-1].is_draft = True
        if len(runs) > 1 or runs[0].is_draft or attempt.failure is not None:
            self._release_text()

    def _marker(self, marker: Marker) -> None:
        kind, output = marker.kind, self.output
        if kind == "unknown":
            return
        if kind in ("closer", "answer") and output.in_reasoning and not marker.mention:
            self._end_reasoning(marker)
        elif kind in ("think", "answer"):
            self._end_runs("stop")
            output.markup(marker)
            output.start_reasoning() if kind == "think" else output.start_answer(False)
        elif _is_mention(marker) or (kind == "result" and not (self._runs or self._has_called)):
            self._text(marker.raw)
        elif kind == "stray":
            self._stray_closer(marker)
        elif output.in_reasoning and kind in ("result", "empty"):
            if kind == "empty":
                self._other(Note("empty_wrapper", marker.offset, marker.raw))
            self._text(marker.raw)
        elif kind == "result":
            self._waiting = [marker]
        else:
            self._drop(marker, "empty_wrapper" if kind == "empty" else marker.why)

    def _stray_closer(self, closer: Marker) -> None:
        """A think closer in the answer shows that the calls before it were drafts, if prose followed them."""
        self._were_drafts(False)
        if closer.is_alone:
            self._drop(closer, "stray_closer")
        else:
            self._text(closer.raw)

    def _drop(self, marker: Marker, why: NoteKind | None) -> None:
        marker.why = why
        if self._runs:
            self._runs[-1].keep(marker)
        else:
            self.output.markup(marker)

    def _were_drafts(self, even_with_no_prose: bool) -> None:
        for run in self._runs:
            if even_with_no_prose or run.has_prose():
                run.is_draft = True
        self._release_text()

    # Stranded calls and invented results

    def _end_reasoning(self, closer: Marker) -> None:
        run = self._runs[-1] if self._runs else None
        if run is not None and closer.raw and not run.words and run.calls[-1].failure is None:
            run.end("stop", False, None)
            if rules.is_real(run):
                self._stranded = run
        if self._stranded is not None and self._options.runs_stranded:
            self._waiting = [closer]
            self.output.announce_end()
        else:
            self._close_reasoning(closer)

    def _close_reasoning(self, closer: Marker) -> None:
        if self._runs:
            self._were_drafts(True)
        self.output.markup(closer)
        self.output.start_answer(closer.kind == "closer" and not self._options.marker_tokens)

    def _waits(self, item: Any) -> bool:
        """Says whether an item joins those that wait, and ends the wait if it shows what they were."""
        if self._stranded is not None:
            is_text = type(item) is ReasoningDelta or type(item) is ContentDelta
            if (is_text and not item.text.isspace()) or isinstance(item, (Attempt, Opened, Note)):
                self._end_stranded(self._stranded, False)
        elif self._waiting is not None and isinstance(item, Marker) and item.kind == "stray" and not _is_mention(item):
            self._as_prose(self._waiting)  # the result was imagined while thinking
        if self._waiting is not None:
            self._waiting.append(item)
            self.size += len(raw_text(item))
        return self._waiting is not None

    def _end_stranded(self, run: Run, is_stranded: bool) -> None:
        waiting, self._stranded, self._waiting = self._waiting, None, None
        if is_stranded:
            self.output.items.append(Unreturned("stranded_call", run.calls, text_of(run.items)))
        if waiting is not None:
            if is_stranded:
                self._runs.clear()
                self._send_real(run, run.items)
                self._send_text(run.rest)
            self._close_reasoning(waiting[0])
            for item in waiting[1:]:
                self.feed(item)

    def _end_invented(self, invented: list[Any]) -> None:
        """A result is invented if a real call stands before it. Otherwise it is an example."""
        is_shown = bool(self._runs) and disowns(self._runs[-1].setting.lead_in())
        if is_shown or not (self._has_called or any(self._judge("stop"))):
            for run in self._runs:
                run.end("", False, None)
            self._as_prose(invented)
            return
        self._waiting = None
        self._end_runs("stop")
        first: Marker = invented[0]
        first.raw, first.why = "".join([raw_text(each) for each in invented]), "invented_result"
        self.output.markup(first)
        self._has_called = True

    def _as_prose(self, invented: list[Any]) -> None:
        self._waiting = None
        for item in invented:
            self._text(item.raw) if isinstance(item, Marker) and item.kind == "result" else self.feed(item)

    # Letting runs go

    def _release_text(self) -> None:
        """Let go of the runs at the front that are sure to be text."""
        runs, gone = self._runs, 0
        while gone < len(runs) and (rule := rules.verdict(runs[gone])) is not None and not rule.runs:
            self._leave(runs[gone], False)
            gone += 1
        if gone:
            self._runs = runs[gone:]
            self.size = self.size if self._runs else 0

    def _judge(self, ending: Ending) -> list[bool]:
        """Whether each run is real. The last is judged first, since a real run vouches for those before it."""
        verdicts: list[bool] = []
        next_real, is_enclosed = None, False
        for run in reversed(self._runs):
            prose = run.prose() if run.words else ""
            if prose or is_enclosed:
                is_enclosed = closes_quotation(prose) or (is_enclosed and not open_marks(prose))
            run.end(ending, is_enclosed, next_real)
            verdicts.append(run.is_sure or rules.is_real(run))
            next_real = run if verdicts[-1] else next_real
        verdicts.reverse()
        return verdicts

    def _end_runs(self, ending: Ending) -> None:
        if not self._runs:
            return
        verdicts = self._judge(ending)
        spoilt = -1  # the offset of the last run with the leftover of a call after it. Any before may be what went on
        for run in self._runs:
            if run.words and debris.holds_leftover(run.head.form, run.head.name, run.prose()):
                spoilt = run.head.offset
        runs, self._runs = self._runs, []
        for index, run in enumerate(runs):
            if verdicts[index] and run.head.offset <= spoilt:
                for call in run.calls:
                    call.failure = call.failure or "ambiguous_call"
            self._leave(run, verdicts[index])
        self.size = 0

    def _leave(self, run: Run, is_real: bool) -> None:
        output, offset = self.output, run.head.offset
        self.size -= run.size
        failure = run.failure()
        if run.head.bare and not (is_real or output.in_reasoning or run.setting.is_in_quotation()):
            is_real = not run.words and debris.ends_in_opener(self._options.dialect, run.setting.line())
            is_real |= not run.is_last and debris.ends_in_call_tag(run.setting.before)
            failure = "malformed_call" if is_real else failure
        if is_real and not (run.head.bare and failure and failure != "cut_off_call"):
            if output.in_reasoning:
                output.note(Note("unclosed_reasoning", offset, ""))
                output.note(Note("call_in_reasoning", offset, text_of(run.items)))
            self._send_real(run, run.items)
        else:
            self._note_text(run, failure, is_real or (output.in_reasoning and failure == "cut_off_call"))
            self._send_text(run.items)
        if run.rest:
            self._send_text(run.rest)

    def _note_text(self, run: Run, failure: NoteKind | None, has_failed: bool) -> None:
        """A run stays text. So does one that failed, if it is bare or in reasoning."""
        output, raw = self.output, text_of(run.items)
        output.items.extend([Withdrawn(call.head) for call in run.calls if call.head.is_live])
        self._has_failed |= has_failed
        self._follows_text = not (output.in_reasoning or run.setting.is_in_quotation() or run.setting.is_indented())
        if has_failed or output.in_reasoning:
            self._broken_end = run.head.offset + len(raw) if failure or run.follows_broken else self._broken_end
            output.note(
                Note(failure or "quoted_call", run.head.offset, raw, (), has_failed, run.head.name if failure else "")
            )
        else:
            output.items.append(Unreturned("quoted_call", run.calls, raw))

    def _send_real(self, run: Run, items: list[Any]) -> None:
        output, separator = self.output, run.head.form.separator
        if not run.is_first:
            self._check_debris(run.setting, run.head.offset, run.head.form)
        self._follows_text = False
        for item in items:
            if not isinstance(item, Attempt):
                if type(item) is not str or item.strip() not in ("", separator, separator and ","):
                    self._send_text([item])
            elif self._has_failed and item.failure is None:
                output.withhold(item)
            else:
                output.call(item)
                self._has_called = True
                self._has_failed |= item.failure is not None

    def _send_text(self, items: list[Any]) -> None:
        output, texts = self.output, []
        for item in items:
            if type(item) is str or isinstance(item, Attempt):
                texts.append(item.raw if isinstance(item, Attempt) else item)
                continue
            output.text("".join(texts))
            texts = []
            output.markup(item) if isinstance(item, Marker) else output.items.append(item)
        if texts:
            output.text("".join(texts))

    def _check_debris(self, setting: Setting, offset: int, next_form: Form | None) -> None:
        """Prose that ends as a call does, shortly before a real call or at the end, was a damaged call."""
        if (self._broken_end >= 0 or not self.output.in_reasoning) and self._options.tools and not self._has_failed:
            raw, words = debris.damaged_call(self._options, setting, next_form, self._follows_text)
            if raw:
                self.fail(Note("malformed_call", offset - len(words) - len(raw), raw, (), True))


def _is_mention(marker: Marker) -> bool:
    """More is asked of markers that mean more."""
    setting = marker.setting
    if marker.kind == "discard":
        return marker.mention not in ("", "phrase")
    if marker.mention:
        return True
    return not setting.starts_line() and (
        marker.kind == "result" or setting.is_in_sentence() or leads_in(setting.before.rstrip())
    )
