"""How a state says that it needs more text, and which text is worth waking it for."""

from collections.abc import Callable
from typing import Any, Final

ALL_UNREAD: Final = 1 << 30


class Wait:
    """The state sleeps until `wake(text, start)` gives something other than None.

    `text` is all that the state has not read, and `start` is `reach` characters before the newest delta. With `emit`,
    the state has read everything, and each delta that does not wake it is passed on as `emit(delta)`. Such a state has
    no use for the `unfinished` start of a marker, so that is kept back until it has become more.

    A state decides nothing that more text could change. So waking it late or for nothing never changes the result.
    """

    def __init__(
        self,
        wake: Callable[..., Any],
        reach: int = 0,
        emit: Callable[[str], Any] | None = None,
        unfinished: frozenset[str] = frozenset(),
    ) -> None:
        self.wake, self.reach, self.emit, self.unfinished = wake, reach, emit, unfinished


def _always(text: str, start: int = 0) -> bool:
    return True


NEXT_DELTA: Final = Wait(_always)
