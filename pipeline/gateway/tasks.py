"""What the gateway needs of trio in more than one place."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

T = TypeVar("T")

_THREADS = trio.lowlevel.RunVar[trio.CapacityLimiter]("threads")


async def first_of(*tasks: Callable[[], Awaitable[object]]) -> None:
    """Run tasks until one ends. Its error is not wrapped in a group.

    Each is a task of its own, also because a task is woken through all of its callers, several times for each event.
    """

    async def run(task: Callable[[], Awaitable[object]]) -> None:
        await task()
        nursery.cancel_scope.cancel()

    try:
        async with trio.open_nursery() as nursery:
            for task in tasks:
                nursery.start_soon(run, task)
    except BaseExceptionGroup as group:
        errors = [each for each in group.exceptions if isinstance(each, Exception)]
        if not errors:
            raise
    else:
        return
    try:
        raise errors[0]
    finally:
        del errors  # or this frame and the error would keep each other, and the request, until a full collection


async def aside(is_heavy: bool, work: Callable[[], T]) -> T:
    """Heavy work is done in a thread, so that it holds up no stream. More threads would each take a turn first."""
    if not is_heavy:
        return work()
    _THREADS.set(limiter := _THREADS.get(trio.CapacityLimiter(2)))
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)


class Alarm:
    """One task waits for it, and any may set it."""

    def __init__(self) -> None:
        self._scope = trio.CancelScope()
        self._deadline = math.inf

    def advance_to(self, deadline: float) -> None:
        """It rings at the earliest time that it has been given since it last rang."""
        if deadline < self._deadline:
            self._deadline = self._scope.deadline = deadline

    async def wait(self) -> None:
        with trio.move_on_at(self._deadline) as self._scope:
            await trio.sleep_forever()
        self._deadline = math.inf
