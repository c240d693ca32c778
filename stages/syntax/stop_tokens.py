"""Stop and padding tokens, which some servers leave at the very end of the text. Anywhere else they are text."""

import re
from collections.abc import Iterable
from typing import Final

from stages.syntax.markers import prefixes, starts

_PADDING: Final = ("<pad>", "<|pad|>", "<|endoftext|>", "<｜▁pad▁｜>", "<|finetune_right_pad_id|>", "[PAD]")


class StopTokens:
    """Those of one dialect."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self.tokens: tuple[str, ...] = tuple(sorted({*tokens, *_PADDING}, key=lambda token: (-len(token), token)))
        self.starts = "|".join(starts(self.tokens, 4).values())  # a regular expression
        self._find_start = re.compile(self.starts).search
        self._longest, self._shortest = len(self.tokens[0]), len(self.tokens[-1])
        self._endings = frozenset([token[-self._shortest :] for token in self.tokens])
        self._beginnings = prefixes(self.tokens).union(self.tokens)
        self._pairs = frozenset([each[-2:] for each in self._beginnings])  # what those end in

    def may_end(self, text: str, finished: bool) -> bool:
        """False if the text is sure to end in no token, nor in the start of one that more text could finish."""
        if finished:
            return text.rstrip()[-self._shortest :] in self._endings
        text = text.rstrip()
        may_fit = text[-2:] in self._pairs or text[-1:] in self._pairs
        return may_fit and self._find_start(text, len(text) - self._longest) is not None

    def last(self, text: str) -> int:
        """Where the token starts that the text ends with, or in the middle of. Otherwise the text's length."""
        at = len(text) - self._longest
        while match := self._find_start(text, at):
            if text[(at := match.start()) :] in self._beginnings:
                return at
            at += 1
        return len(text)

    def ending_at(self, text: str, end: int) -> str:
        return (
            next(token for token in self.tokens if text.endswith(token, 0, end))
            if text.endswith(self.tokens, 0, end)
            else ""
        )
