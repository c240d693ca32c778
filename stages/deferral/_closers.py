"""The rules for a think closer that looked like a mention, when the output ends and no better one has come.

A stray backtick must not swallow an answer, so one of them may have been real after all.
"""

from stages.deferral._run import Part
from stages.items import Finish
from stages.reports import Marker


class Suspect:
    """A closer in doubt, at a `place` among the items that are held. `end` is the marker at the end of the output."""

    def __init__(self, closer: Marker, place: int, end: Marker) -> None:
        self.closer, self.place = closer, place
        setting = closer.setting
        has_closed = setting.block == "think" or setting.block_offset != end.setting.block_offset
        # Whether it stands in a sentence, or in a quotation that closes.
        self.is_enclosed = has_closed if closer.mention == "block" else closer.mention in ("quoted", "sentence")

    def is_possible(self, finish: Finish, is_open: bool, ends_with_call: bool) -> bool:
        """`is_open` says that the output is known to be in reasoning, so that an answer needs a closer."""
        if not self.is_enclosed:
            return True
        # Reasoning that was cut, or that ends in a call, needs no closer. So only one alone on its line may be real.
        needs_none = finish.reason == "length" or (ends_with_call and self.closer.mention != "sentence")
        return is_open and (self.closer.is_alone or not needs_none)

    def likelihood(self) -> tuple[bool, bool, bool, int]:
        """Of equals, the last is safest, since no draft before it can run."""
        return not self.is_enclosed, self.closer.is_alone, self.closer.mention != "sentence", self.place

    def part_after(self, finish: Finish) -> Part:
        """How sure it is that the text after it is the answer."""
        if self.is_enclosed and not (self.closer.is_alone and finish.reason == "stop" and finish.stated):
            return "doubtful answer"
        return "likely answer" if self.closer.mention == "block" else "answer"


def likeliest(suspects: list[Suspect], finish: Finish, is_open: bool, ends_with_call: bool) -> Suspect | None:
    possible = [each for each in suspects if each.is_possible(finish, is_open, ends_with_call)]
    return max(possible, key=lambda each: each.likelihood()) if possible else None
