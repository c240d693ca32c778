"""Takes stop tokens off the end of the text before any state sees them, so that the output ends where they begin."""

from typing import Final

from stages.errors import LimitError
from stages.mentions import ends_phrase
from stages.syntax.stop_tokens import StopTokens

_BLANKS: Final = " \t\r\n"


class Trailer:
    """The whole stop tokens, with blanks between, that one output has ended in so far."""

    def __init__(self, stops: StopTokens, limit: int) -> None:
        self._stops, self._limit = stops, limit
        self._pieces: list[str] = []
        self.size = 0

    def split(self, text: str, passed: int, finished: bool) -> tuple[str, str]:
        """What the states may read, and the start of a token that it ends in. `passed` characters have gone."""
        last = len(text) if finished else max(self._stops.last(text), passed)
        end = self._start(text, last)
        readable = ""
        if end:
            readable, self._pieces, self.size = "".join(self._pieces) + text[:end], [], 0
        if end < last:
            self._pieces.append(text[end:last])
            self.size += last - end
            if self.size > self._limit:
                raise LimitError("held", self._limit)
        return readable, text[last:]

    def settle(self, before: str) -> tuple[str, str]:
        """At the end: the first token if it belongs to the text, as in "It ends in <eos>", and the rest."""
        tokens = "".join(self._pieces)
        first = next(token for token in self._stops.tokens if tokens.startswith(token))
        closes_element = first.startswith("</") and "<" + first[2:] in before
        return (first, tokens[len(first) :]) if closes_element or ends_phrase(before) else ("", tokens)

    def _start(self, text: str, end: int) -> int:
        """Where the whole tokens start that lead up to the index `end`, each with any blanks after it."""
        while True:
            at = end
            while at and text[at - 1] in _BLANKS:
                at -= 1
            token = self._stops.ending_at(text, at)
            if not token:
                return 0 if self.size and not at else end
            end = at - len(token)
