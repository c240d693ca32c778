"""What `unbraid replay` shows: each step, what is held after it, and why held text was released.

It is all worked out from the deltas and the events, as any reader of a stream could.
"""

from collections.abc import Iterator

import pipeline
from pipeline.cli.terminal import call_line, describe, excerpt, json_text


class Trace:
    def __init__(self) -> None:
        self.steps: list[pipeline.Step] = []
        self.releases: list[tuple[int, str]] = []  # the step's number, and why
        self.held = ""  # the end of the text, for which no event has come yet
        self._delta: str | pipeline.Finish = ""
        self._reasoning_ended = False
        self._was_holding = False

    @property
    def why_held(self) -> str:
        if not self.held.strip():
            return "blanks, which may belong to markup" if self.held else ""
        return "it may be markup, or " + (
            "a call that is only an example" if self._reasoning_ended else "a call that is only a draft"
        )

    def add(self, delta: str | pipeline.Finish, step: pipeline.Step) -> None:
        self._was_holding = bool(self.held.strip()) and not step.events
        self._delta = delta
        self.steps.append(step)
        self.releases += [(len(self.steps), why) for event in step.events if (why := _why(event, step))]
        self._reasoning_ended |= pipeline.ReasoningEnded() in step.events
        self.held = _still_held(self.held, delta, step) if isinstance(delta, str) else ""

    def lines(self) -> Iterator[str]:
        """The last step, as plain lines."""
        step = self.steps[-1]
        rows = [("delta", json_text(self._delta)) if isinstance(self._delta, str) else ("end", "")]
        rows += [("released", why) for event in step.events if (why := _why(event, step))]
        rows += map(_row, step.events)
        if self.held.strip() and not self._was_holding:
            rows.append(("holding", f"{excerpt(self.held)}: {self.why_held}"))
        for index, (label, text) in enumerate(rows):
            yield f"{len(self.steps) if index == 0 else '':>4}  {label:<10}{text}".rstrip() + "\n"


def _still_held(held: str, delta: str, step: pipeline.Step) -> str:
    """Events do not say where they stood. Text is looked up, and any other event is taken to use up the rest."""
    text = held + delta
    for event in step.events:
        if isinstance(event, (pipeline.ReasoningDelta, pipeline.ContentDelta)):
            text = text.partition(event.text)[2]
    return text if not step.events or type(step.events[-1]) in (pipeline.ReasoningDelta, pipeline.ContentDelta) else ""


def _why(event: pipeline.Event, step: pipeline.Step) -> str | None:
    """What settled a call, if this event is that call or the note that it was none."""
    match event:
        case pipeline.ToolCall() if step.finish_reason:
            return "as a call: the output ended"
        case pipeline.ToolCall():
            return "as a call: it opens the answer, and another call has begun"
        case pipeline.Note(kind="quoted_call"):
            return "as text: the text around it shows that it was a draft or a quotation"
        case pipeline.Note(kind="withheld_call"):
            return "as a note: a call before it failed"
        case pipeline.Note(kind="stranded_call"):
            return "as text: it stood in reasoning, and no answer followed"
    return None


def _row(event: pipeline.Event) -> tuple[str, str]:
    match event:
        case pipeline.ReasoningDelta(text):
            return "reasoning", json_text(text)
        case pipeline.ContentDelta(text):
            return "content", json_text(text)
        case pipeline.ToolCall():
            return "call", call_line(event.name, event.arguments)
        case pipeline.Note():
            return "note", describe(event)
        case pipeline.Finished(reason):
            return "finish", reason
    return "event", type(event).__name__
