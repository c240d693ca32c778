"""What each token of an output turned out to be.

A reader only adds to two lists here. All work is left until somebody asks, so it costs a stream next to nothing.
"""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Literal, TypeAlias

from stages import Token
from stages.events import Event, Finished, ReasoningDelta, Span

Label: TypeAlias = Literal["reasoning", "content", "call", "markup"]


class Labels:
    __slots__ = ("_counted", "_owed", "_passed", "_spans", "events", "pieces", "unread")

    def __init__(self) -> None:
        self.pieces: list[str] = []  # the text that each token added. Part of a character adds none
        self.unread: set[int] = set()  # the places there of those that are no part of the text, such as padding
        self.events: list[Event] = []  # what the parser released, until it has been looked at
        self._spans: tuple[Span, ...] = ()
        self._passed = self._counted = 0  # tokens, for the count so far
        self._owed = 0  # characters of reasoning that those do not cover

    def each(self) -> list[Label] | None:
        """One for each token, or None while there are no spans. A token that is only partly markup is not markup."""
        self._look_at_events()
        starts = list(accumulate(map(len, self.pieces), initial=0))
        if not self._spans and starts[-1]:
            return None
        labels: list[Label] = ["markup"] * len(self.pieces)
        for kind, start, end in reversed(self._spans):  # where two share a token, the earlier has it
            if kind != "markup":
                first = bisect_left(starts, starts[bisect_right(starts, start) - 1])  # with the parts of a character
                last = bisect_left(starts, end, hi=len(labels))
                labels[first:last] = [kind] * (last - first)
        for place in self.unread:
            labels[place] = "markup"
        return labels

    def count_reasoning(self) -> int:
        """Until there are spans, it is as many tokens from the start as the reasoning so far would fill."""
        self._look_at_events()
        if self._spans:
            return (self.each() or []).count("reasoning")
        while self._owed > 0 and self._passed < len(self.pieces):
            piece = self.pieces[self._passed]
            if self._passed not in self.unread and (self._counted or type(piece) is not Token):
                self._owed -= len(piece)
                self._counted += 1
            self._passed += 1
        return self._counted

    def _look_at_events(self) -> None:
        for event in self.events:
            if type(event) is ReasoningDelta:
                self._owed += len(event.text)
            elif type(event) is Finished:
                self._spans = event.spans
        self.events.clear()
