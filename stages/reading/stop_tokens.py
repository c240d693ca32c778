"""Stop tokens, which some servers leave at the very end of the text. Anywhere else they are text."""

from collections.abc import Iterable

from stages.reading.choice import Choice, Option
from stages.reading.patterns import END, Piece
from stages.reading.quotes import WINDOW

_LINE_END = Piece(r"\r?\n?", r"\r?\n?", r"\r?\n?\Z")


class StopTokens:
    def __init__(self, tokens: Iterable[str]) -> None:
        self.choice = Choice(Option(token, token, _LINE_END, END) for token in tokens)
        self._reach = max((len(option.tag) + 2 for option in self.choice.options), default=0)

    def start(self, text: str, pos: int, finished: bool) -> int:
        """Where the stop token that ends the text starts or, before the finish, may start. Otherwise its length."""
        tail = len(text) - self._reach
        found = self.choice.search(text, tail if tail > pos else pos)
        if found is None:
            return len(text)
        start = found.start()
        if not finished:
            return start
        token = found[0].rstrip()
        is_token = any(option.tag == token for option in self.choice.options)
        closes_element = token.startswith("</") and "<" + token[2:] in text[max(0, start - WINDOW) : start]
        return start if is_token and not closes_element else len(text)
