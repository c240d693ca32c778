"""The garbage collector and the heap of a process that does nothing but serve."""

import ctypes
import gc
import sys
from collections.abc import Callable

import trio

# Python's default of 700 is passed several times in each step of a few hundred streams, at a tenth of all CPU.
_YOUNG_OBJECTS = 50_000
_LOOK_EVERY = 1.0  # seconds
_BURST = 64  # open replies, below which there is little to give back


async def tend(open_replies: Callable[[], int]) -> None:
    """Collect seldom under load, and give memory back to the system once a burst has passed."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    peak = last = 0
    while True:
        await trio.sleep(_LOOK_EVERY)
        now = open_replies()
        if peak >= _BURST and max(last, now) <= peak // 8:  # at two looks, so that their connections have closed too
            gc.collect()
            if trim is not None:
                trim(0)
            peak = 0
        peak, last = max(peak, now), now
