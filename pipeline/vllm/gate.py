"""Tells the engine when one request's reasoning has ended, which is when its grammar starts to bind.

The gate must open at the closer itself, before the next token is chosen. So it cannot wait, as the parser does, to see
whether a sentence goes on from the closer. It asks the parser what the closer would be if none did. It stays shut at a
closer that is still in doubt then. If that one proves real after the answer has begun, the gate never opens, because a
grammar cannot start in the middle.

With speculative decoding the engine also asks about *drafts*: tokens that it may take back, which a parser cannot
unread. They are read only when they may hold a closer, and the gate starts again if one that it read is taken back.
"""

from collections.abc import Sequence

from pipeline._inline import Parser
from pipeline.tokens.vocabulary import Decoder
from pipeline.vllm.prompt import EnginePrompt
from stages.dialects.templates import lead
from stages.errors import LimitError
from stages.mentions import leads_in
from stages.prompts import ending

TOOL_NAMES = "unbraid_tool_names"  # the template setting in which they reach the engine

_RECENT = 128  # characters: enough for any closer and what stands next to it
_NEW_SENTENCE = "A"


class Gate:
    def __init__(self, prompt: EnginePrompt, tool_names: Sequence[str]) -> None:
        """Without the names, a closer in the value of a drafted call would not be in doubt."""
        self._tools = [{"type": "function", "function": {"name": name}} for name in tool_names]
        self._prompt, self._origin = prompt, len(prompt.ids)
        self._restart()

    def _restart(self) -> None:
        self._parser = Parser(**self._prompt.options | {"tools": self._tools})
        self._decoder = Decoder(self._prompt.vocabulary)
        self._recent = "\n"
        self._has_failed = False
        self._read = self._origin  # how many tokens the parser is past
        self._drafts: list[int] = []  # the last of those, if they may yet be taken back
        self._end = self._origin if self._prompt.place == "answer" else None  # how many it took to open the gate

    def is_open(self, ids: Sequence[int], settled: int) -> bool:
        """`ids` are the prompt and the output. The first `settled` of them will never change."""
        if self._drafts:
            first = self._read - len(self._drafts)
            now = list(ids[first : self._read])
            if now == self._drafts[: len(now)]:
                del self._drafts[: max(settled - first, 0)]
            else:
                self._restart()
        try:
            self._read_to(ids, settled, settled)
            if not self._has_failed and self._may_open(ids[self._read :]):
                self._read_to(ids, len(ids), settled)
        except LimitError:  # raised here, it would stop the engine. The request's own parser reports it
            self._has_failed = True
        return self._end is not None and self._end <= len(ids)

    def _may_open(self, drafts: Sequence[int]) -> bool:
        text = self._recent + self._prompt.vocabulary.decode(drafts)
        return any(lead(closer) in text for closer in self._prompt.closers)

    def _read_to(self, ids: Sequence[int], upto: int, settled: int) -> None:
        parser = self._parser
        while self._read < upto and self._end is None and not (self._has_failed or parser.reasoning_ended):
            token = ids[self._read]
            self._drafts += [token] * (self._read >= settled)
            self._read += 1
            if token in self._prompt.vocabulary.markers:
                parser.feed(self._decoder.flush())
            parser.feed(piece := self._decoder.decode(token))
            self._recent = (self._recent + piece)[-_RECENT:]
            if closer := ending(self._prompt.closers, self._recent.rstrip()):
                if closer.end() == len(self._recent) and not leads_in(self._recent[: closer.start()]):
                    parser.feed(_NEW_SENTENCE)
                if parser.reasoning_ended:
                    self._end = self._read
