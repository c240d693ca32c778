"""Chooses where a tagged call ends, when its last value may hold what looks like the end.

An *ending* is a value's closer with the end of the call after it. One that prose follows is only a candidate: a
*leftover* ending later in that prose, with no start of a call to go with it, shows that the value went on.
"""

from typing import Literal, TypeAlias

Then: TypeAlias = Literal["call", "end", "prose", "words", "quote mark"]  # the last two make it look like a mention


class Ending:
    def __init__(self, start: int, here: int, tags: int, has_closer: bool, is_deep: bool) -> None:
        self.start = start  # the offset at which the last value would stop
        self.here = here  # and at which the call's closing markers start
        self.tags = tags  # how many tags stand before it
        self.has_closer = has_closer
        self.is_deep = is_deep  # its closer could also close a key inside the value
        self.is_placed = True  # it stands where the model would put a tag of its own
        self.is_closed = False  # the wrapper's closer is there, or is not needed
        self.then: Then = "prose"

    def could_end(self, is_cut: bool) -> bool:
        """Where a closer is missing, or stands oddly, more is asked of what follows."""
        if is_cut and self.then != "call" and (self.is_deep or not self.has_closer):
            return False
        if self.then in ("call", "end"):
            return self.has_closer or self.is_placed
        if self.has_closer:
            return self.is_placed or self.is_closed
        return self.is_placed and self.is_closed and self.then == "prose"

    def is_leftover_of(self, first: "Ending") -> bool:
        is_firm = self.then in ("call", "end") or (self.then == "prose" and self.is_closed)
        return self.start > first.start and self.has_closer and is_firm and (first.is_deep or not self.is_deep)


def choose(endings: list[Ending], is_cut: bool) -> tuple[Ending, Ending] | None:
    """The first ending that would do, and the one to take. None means that the call never ended."""
    possible = [each for each in endings if each.could_end(is_cut)]
    if not possible:
        return None
    first = next((each for each in possible if each.has_closer and not each.is_deep), possible[0])
    if possible[0].then == "call" and not possible[0].has_closer and first is possible[0]:
        return first, first
    chosen = next((each for each in reversed(endings) if each.is_leftover_of(first)), first)
    return (first, chosen) if chosen.could_end(is_cut) else None
