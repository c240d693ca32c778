"""Tells the engine whether one request's reasoning has ended, from token ids alone.

The engine asks at every step, in its scheduling loop. With speculative decoding it also asks about tokens that it then
takes back, which a parser cannot unread. So the parser is left behind while no closer is near, and catches up when one
is. It starts again only if a token that it read was taken back.
"""

from collections.abc import Sequence

from pipeline._inline import Parser
from pipeline.vllm.tokens import TAIL, Tokens

_CONTEXT = 4  # tokens before a piece, which can change how it decodes


class Gate:
    def __init__(self, tokens: Tokens, prompt: Sequence[int]) -> None:
        self._tokens, self._origin, self._place = tokens, len(prompt), tokens.place_after(prompt)
        self._restart()

    def _restart(self) -> None:
        self._is_thinking = self._place == "reasoning"
        self._parser = Parser(dialect=self._tokens.dialect, start="reasoning" if self._is_thinking else "content")
        self._read = self._origin  # how many tokens the parser is past
        self._drafts: list[int] = []  # the last of those, if they may yet be taken back
        self._end = self._origin if self._place == "answer" else None  # how many it took to end the reasoning

    def has_ended(self, ids: Sequence[int], settled: int) -> bool:
        """`ids` are the prompt and the output. The first `settled` of them will never change."""
        if self._drafts:
            first = self._read - len(self._drafts)
            now = list(ids[first : self._read])
            if now == self._drafts[: len(now)]:
                del self._drafts[: max(settled - first, 0)]
            else:
                self._restart()
        if self._end is None and self._may_end(ids, settled):
            for upto in range(settled, len(ids) + 1):
                if self._end is None and upto > self._read:
                    self._feed(ids, upto, settled)
        return self._end is not None and self._end <= len(ids)

    def _may_end(self, ids: Sequence[int], settled: int) -> bool:
        if not self._is_thinking:
            return True
        text = self._tokens.text(ids[max(settled - TAIL, self._origin) :])
        return any(closer in text for closer in self._tokens.closers)

    def _feed(self, ids: Sequence[int], upto: int, settled: int) -> None:
        start = max(self._read - _CONTEXT, self._origin)
        before, text = (self._tokens.text(ids[start:end]) for end in (self._read, upto))
        if text.endswith("\ufffd"):  # the next token may complete a character
            return
        self._is_thinking |= bool(self._parser.feed(text[len(before) :]).reasoning)
        self._drafts += ids[max(self._read, settled) : upto]
        self._read = upto
        if self._parser.reasoning_ended:
            self._end = upto
