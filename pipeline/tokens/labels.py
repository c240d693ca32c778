"""How many of an output's tokens were reasoning."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from stages import Token
from stages.events import Event, Finished, ReasoningDelta, Span


class ReasoningCount:
    """While the stream runs, `tokens` is all but the markers up to the latest reasoning. Its end makes that exact."""

    __slots__ = ("_lengths", "_markers", "tokens")

    def __init__(self) -> None:
        self.tokens = 0
        self._lengths: list[int] = []  # of the text of each token
        self._markers = 0  # how many of them were markers

    def add(self, text: str) -> None:
        """One more token, with the text that it added."""
        self._lengths.append(len(text))
        if type(text) is Token:
            self._markers += 1

    def extend(self, text: str) -> None:
        """Text that belongs to the latest token, and came late."""
        if text:
            self._lengths[-1] += len(text)

    def see(self, events: Iterable[Event]) -> None:
        """What the parser released for the tokens so far."""
        for event in events:
            if type(event) is ReasoningDelta:
                self.tokens = len(self._lengths) - self._markers
            elif type(event) is Finished and event.spans:
                self.tokens = self._tokens_in(span for span in event.spans if span[0] == "reasoning")

    def _tokens_in(self, spans: Iterable[Span]) -> int:
        """A token of part of a character has no length, and counts with that character."""
        starts = list(accumulate(self._lengths, initial=0))
        count = upto = 0
        for _, start, end in spans:
            first = bisect_left(starts, start, hi=len(self._lengths))
            first = max(upto, first if starts[first] <= start else first - 1)
            upto = bisect_left(starts, end, hi=len(self._lengths))
            count += upto - first
        return count
