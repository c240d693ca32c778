"""One output of the engine, read and held to its request's terms.

A plugin cannot ask the model again, as the gateway does. So where the model's only call has failed, the text of that
call becomes the answer, and where a call was required, the request fails.
"""

import logging
from collections.abc import Sequence
from typing import Literal, TypeAlias

from pipeline._inline import Parser
from pipeline.serving.request import Request
from pipeline.serving.terms import FAILED_CALLS, Terms
from pipeline.serving.updates import Update
from pipeline.tokens.labels import ReasoningCount
from pipeline.tokens.vocabulary import Vocabulary
from pipeline.vllm.pieces import Pieces
from stages import Token
from stages.events import ContentDelta, Event, Finished, Note, ReasoningDelta, Step
from stages.options import OptionArguments

# The model ended its turn; or a client's stop string or token cut it off, which vLLM also calls "stop"; or it ran out.
Ending: TypeAlias = Literal["ended", "stopped", "ran out"]

_logger = logging.getLogger("vllm.unbraid")  # vLLM sets up only the loggers under its own


class MissingCall(RuntimeError):
    """The model did not make the call that the request required."""


class EngineOutput:
    def __init__(self, vocabulary: Vocabulary, asked: Request, options: OptionArguments) -> None:
        self.count = ReasoningCount()
        self._pieces, self._parser, self._terms = Pieces(vocabulary), Parser(**options), Terms(asked, insists=True)
        self._is_forced = asked.forced
        self._failed: list[Note] = []
        self._has_answer = False

    def read(self, text: str, ids: Sequence[int], ending: Ending | None) -> Sequence[Event]:
        """Take a delta, with an `ending` if it is the last. Raises `MissingCall`."""
        events: list[Event] = []
        plain = ""  # ordinary tokens go to the parser together
        for piece in self._pieces.cut(text, ids, ending is not None):
            self.count.add(piece)
            if type(piece) is Token:
                events += self._parser.feed(plain).events + self._parser.feed(piece).events
                plain = ""
            else:
                plain += piece
        events += self._parser.feed(plain).events
        if ending:
            events += self._parser.finish("stop" if ending == "ended" else "length").events
        self.count.see(events)
        if ending == "stopped":
            events[-1] = Finished("stop")
        is_only_text = True
        for event in events:
            if type(event) is ContentDelta:
                self._has_answer = True
            elif type(event) is not ReasoningDelta:
                is_only_text = False
        # The terms are about calls. Text matters to them only if it follows a call that failed.
        return events if is_only_text and not self._failed else self._held_to_terms(events)

    def _held_to_terms(self, events: list[Event]) -> Sequence[Event]:
        for event in events:
            if type(event) is Note:
                self._note(event)
        allowed = self._terms.apply(Update(0, Step(tuple(events)))).step.events
        if not self._terms.lost:
            return allowed
        if self._is_forced:
            raise MissingCall("unbraid: tool_choice requires a call, and the model stopped without a valid one")
        shown = [note.raw for note in self._failed if note.kind != "empty_wrapper" or not self._has_answer]
        return (*allowed, ContentDelta("\n".join(["", *shown] if self._has_answer else shown)))

    def _note(self, note: Note) -> None:
        """The model's text stays out of the log."""
        if has_failed := note.kind in FAILED_CALLS:
            self._failed.append(note)
        level = logging.WARNING if has_failed or note.kind == "missing_call" else logging.DEBUG
        _logger.log(level, "%s at character %d of the output", note.kind, note.offset)
