"""What stands after a call's arguments: the markers that close it, and the kind of thing that follows those."""

from stages.syntax.choice import Match, Option
from stages.syntax.forms import Follower, Opening


class Closing:
    """A match of `Shape.followers`."""

    def __init__(self, option: Option, match: Match) -> None:
        self.option, self.match, at = option, match, option.at
        self.follower: Follower | None = None if isinstance(option.label, Opening) else option.label  # None: a sibling
        self.stop: int = match.start(at.closed)  # the index after the markers
        end, bracket, closer, junk, again, surplus = match.group(
            at.end, at.list, at.closer, at.junk, at.again, at.surplus
        )
        self.has_end = end is not None  # the call's own end marker
        self.has_bracket = bracket is not None  # that of a list of calls
        self.has_closer = closer is not None  # the wrapper's
        self.has_more = bool(surplus if closer is None else junk or again)  # something else stands among them
