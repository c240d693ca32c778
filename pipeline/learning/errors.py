"""The ways in which learning stops."""

from types import TracebackType


class Refused(ValueError):
    """The template will not write a turn, or a guess at its dialect is wrong. The message says why."""


class Runaway(Exception):
    """The template does not come to an end. This is no `ValueError`, so that no other guess is tried after it."""


class Reasons(list[ValueError]):
    """As a context manager, it keeps the reason why a guess failed, and lets the search go on."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if isinstance(error, ValueError):
            self.append(error)
        return isinstance(error, ValueError)
