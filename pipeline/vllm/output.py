"""One output of the engine, read and held to its request.

A plugin cannot ask the model again, as the gateway does. So calls wait for the end, when it is known how the turn went.
If one failed, its text joins the answer, with that of the calls that were withheld after it: the user sees them there,
and so does the model on its next turn. Where a call was required, the request fails instead.
"""

import logging
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, TypeAlias

from pipeline._inline import Parser
from pipeline.tokens.labels import Labels
from pipeline.tokens.vocabulary import Vocabulary
from pipeline.vllm.pieces import Pieces
from stages import Token
from stages.events import ContentDelta, Event, Note, ToolCall
from stages.keywords import OptionArguments
from stages.tools import Tools

# The model ended its turn; or a client's stop string or token cut it off, which vLLM also calls "stop"; or it ran out.
Ending: TypeAlias = Literal["ended", "stopped", "ran out"]

_NOT_RETURNED = ("withheld_call", "stranded_call")  # the notes that carry whole calls which the model meant
_logger = logging.getLogger("vllm.unbraid")  # vLLM sets up only the loggers under its own


class MissingCall(RuntimeError):
    """The model did not make the calls that the request required."""


class EngineOutput:
    def __init__(self, vocabulary: Vocabulary, tools: Tools, options: OptionArguments) -> None:
        self.labels = Labels()
        self._pieces, self._parser, self._tools = Pieces(vocabulary), Parser(**options), tools
        self._calls: list[ToolCall] = []
        self._lost: list[str] = []  # the text of the calls that are not returned
        self._empty_wrapper = ""
        self._answer: list[str] = []

    def read(self, text: str, ids: Sequence[int], ending: Ending | None) -> list[Event]:
        """Take a delta, with an `ending` if it is the last. Raises `MissingCall`."""
        events: list[Event] = []
        for event in self._parse(text, ids, ending):
            if type(event) is ToolCall:
                self._calls.append(event)
            elif type(event) is Note:
                self._note(event)
            else:
                events.append(event)
                if type(event) is ContentDelta:
                    self._answer.append(event.text)
        return [*events, *self._last_events(ending)] if ending else events

    def _parse(self, text: str, ids: Sequence[int], ending: Ending | None) -> list[Event]:
        events: list[Event] = []
        pieces = self._pieces.cut(text, ids, ending is not None)
        plain = ""  # ordinary tokens go to the parser together
        for piece in pieces:
            if type(piece) is Token:
                events += self._parser.feed(plain).events + self._parser.feed(piece).events
                plain = ""
            else:
                plain += piece
        events += self._parser.feed(plain).events
        if ending:
            events += self._parser.finish("stop" if ending == "ended" else "length").events
        self.labels.pieces += pieces
        self.labels.events += events
        return events

    def _note(self, note: Note) -> None:
        """The model's text stays out of the log."""
        if is_lost := note.failed or note.kind in _NOT_RETURNED:
            self._lost.append(note.raw)
        elif note.kind == "empty_wrapper":
            self._empty_wrapper = note.raw
        level = logging.WARNING if is_lost or note.kind == "missing_call" else logging.DEBUG
        _logger.log(level, "%s at character %d of the output", note.kind, note.offset)

    def _last_events(self, ending: Ending) -> Sequence[Event]:
        is_forced = self._tools.must_call
        calls = list(takewhile(self._is_valid, self._calls)) if is_forced else self._calls
        if ending == "ran out":  # vLLM tells the client so
            return calls
        if is_forced and (self._lost or not calls or calls != self._calls):
            raise MissingCall("unbraid: tool_choice requires a call, and the model made none, or one that is not valid")
        answer = "".join(self._answer)
        shown = [raw for raw in self._lost if raw.strip() not in answer]  # some were given back as text
        text = "\n".join(["", *shown] if answer else shown)
        return [ContentDelta(text if text or answer or calls else self._empty_wrapper), *calls]

    def _is_valid(self, call: ToolCall) -> bool:
        """No grammar holds a call that the model makes before it has closed its reasoning."""
        required = self._tools.schema(call.name).required
        return self._tools.offers(call.name) and call.parsed_arguments.keys() >= set(required)
