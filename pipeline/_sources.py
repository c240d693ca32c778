"""What every runner does with a source of deltas, whatever the event loop."""

from collections.abc import AsyncIterable

from stages import Finish, Heartbeat, Token
from stages.events import Step

UNSTATED = Finish(stated=False)  # the end of a source that did not say how the output ended
HEARTBEAT = Step((Heartbeat(),))


def check_stream(deltas: object, stall_timeout: float | None, heartbeat: float | None) -> None:
    if not isinstance(deltas, AsyncIterable):
        raise TypeError(
            f"deltas must be an async iterable of str, not {type(deltas).__name__}: "
            "for text that you already have, use pipeline.parse or pipeline.Parser"
        )
    for name, seconds in (("stall_timeout", stall_timeout), ("heartbeat", heartbeat)):
        if seconds is not None and not seconds > 0:
            raise ValueError(f"{name} is {seconds!r}: pass a positive number of seconds, or None for no timer")


def as_text(delta: object) -> str:
    """A delta as the scanner takes it: exactly a `str`, or a `Token`."""
    if isinstance(delta, str):
        return delta if type(delta) is Token else str.__str__(delta)
    if isinstance(delta, (bytes, bytearray, memoryview)):
        raise TypeError("a delta must be str, not bytes: decode the stream first, with an incremental decoder")
    raise TypeError(f"a delta must be str, not {type(delta).__name__}: pass the text that it holds")


def stalled(seconds: float) -> str:
    return f"the source sent nothing for {seconds:g} seconds (stall_timeout)"


def unfinished(step: Step) -> Step:
    """The last step of a stream whose source failed, which must not look like an end."""
    return Step(step.events[:-1])


async def close_source(source: object) -> None:
    if hasattr(source, "aclose"):
        await source.aclose()
