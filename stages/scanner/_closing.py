"""What stands after a call's arguments: the markers that close it, and the kind of thing that follows those."""

from stages.syntax.choice import Match, Option
from stages.syntax.forms import Follower, Opening


class Closing:
    """A match of `Shape.followers`."""

    def __init__(self, option: Option, match: Match) -> None:
        self.option, self.match, at = option, match, option.at
        self.follower: Follower | None = None if isinstance(option.label, Opening) else option.label  # None: a sibling
        self.stop: int = match.start(at.closed)  # the index after the markers
        self.has_end = match[at.end] is not None  # the call's own end marker
        self.has_bracket = match[at.list] is not None  # that of a list of calls
        self.has_closer = match[at.closer] is not None  # the wrapper's
        # Whether something else stands among them.
        self.has_more = bool(match[at.junk] or match[at.again] if self.has_closer else match[at.surplus])
