"""What `unbraid replay` shows: each step, what is held after it, and why held text was released."""

from collections.abc import Iterator, Sequence
from typing import Any

import pipeline
import stages
from pipeline.cli.terminal import call_line, describe, excerpt, quoted
from stages.spans import CallBroken, CallOpened, Mark, raw_text

_WHY_BY_MARK = {
    "reasoning_ended": "reasoning closed after it, so it was a draft",
    "code_closed": "the code around it closed, so it was an example",
    "code_lapsed": "the backtick before it opened no code",
}


class Trace:
    def __init__(self) -> None:
        self.graph = pipeline.DEFAULT_GRAPH.replace(stages.Deferral, lambda options: _Watched(options, self))
        self.steps: list[pipeline.Step] = []
        self.text = ""
        self.delta: str | pipeline.Finish = ""
        self.releases: list[tuple[int, str]] = []  # the step's number, and why
        self._scanned = 0  # how much of the text is in spans
        self._doubt: CallOpened | None = None  # the first call that the deferral stage holds
        self._was_held = ""

    @property
    def held(self) -> str:
        return self.text[self._doubt.offset if self._doubt else self._scanned :]

    @property
    def why_held(self) -> str:
        if self._doubt:
            return f"a call inside {self._doubt.inside} may be a quotation"
        return "not yet known to be text or whole markup" if self.held else ""

    def add(self, delta: str | pipeline.Finish, step: pipeline.Step) -> None:
        self.delta = delta
        self.text += delta if isinstance(delta, str) else ""
        self.steps.append(step)

    def lines(self) -> Iterator[str]:
        """The last step, as plain lines."""
        is_text = isinstance(self.delta, str)
        rows = [("delta", quoted(str(self.delta))) if is_text else ("end", "")]
        rows += [("released", why) for step, why in self.releases[-2:] if step == len(self.steps)]
        rows += map(_row, self.steps[-1].events)
        if self.why_held and self.why_held != self._was_held:
            rows.append(("holding", f"{excerpt(self.held)}: {self.why_held}"))
        self._was_held = self.why_held
        for index, (label, text) in enumerate(rows):
            yield f"{len(self.steps) if index == 0 else '':>4}  {label:<10}{text}".rstrip() + "\n"

    def see(self, item: Any, out: Sequence[Any]) -> None:
        """What the deferral stage was given, and what it let go."""
        self._scanned += len(raw_text(item))
        if self._doubt and any(isinstance(each, (pipeline.Note, CallOpened)) for each in out):
            what = "as a call" if any(isinstance(each, CallOpened) for each in out) else "as text"
            self.releases.append((len(self.steps) + 1, f"{what}: {_why_released(item)}"))
            self._doubt = None
        if isinstance(item, CallOpened) and item.inside != "answer":
            self._doubt = self._doubt or item


class _Watched:
    def __init__(self, options: stages.Options, trace: Trace) -> None:
        self._deferral, self._trace = stages.Deferral(options), trace

    def feed(self, item: Any) -> Sequence[Any]:
        out = self._deferral.feed(item)
        self._trace.see(item, out)
        return out


def _why_released(item: Any) -> str:
    match item:
        case pipeline.Finish(reason):
            return "the model stopped there" if reason == "stop" else "the output was cut off"
        case Mark(kind=kind) if kind in _WHY_BY_MARK:
            return _WHY_BY_MARK[kind]
        case pipeline.ReasoningDelta():
            return "the model went on thinking"
        case CallBroken():
            return "it was not a whole call"
    return "another opener followed"


def _row(event: pipeline.Event) -> tuple[str, str]:
    match event:
        case pipeline.ReasoningDelta(text):
            return "reasoning", quoted(text)
        case pipeline.ContentDelta(text):
            return "content", quoted(text)
        case pipeline.ToolCall():
            return "call", call_line(event.name, event.arguments)
        case pipeline.Note():
            return "note", describe(event)
        case pipeline.Finished(reason):
            return "finish", reason
    return "event", type(event).__name__
