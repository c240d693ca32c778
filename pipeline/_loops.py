"""Waiting for a source and a clock at once, under asyncio or trio.

To cancel a read would end the source. So the source is read in a task of its own, and only the wait for that task is
timed. One task does every read and closes the source, because a source may hold things that belong to its task.

anyio would serve both loops in fewer lines. But under asyncio it cancels every `await` of a cancelled task, so a source
could not release its connection in a `finally`.
"""

import asyncio
import contextvars
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import trio

from pipeline._sources import close_source, stalled

_Read = TypeVar("_Read")
_Task = Callable[[], Awaitable[None]]

_CLOSING_TIME = 5.0  # seconds that a source may take to close once its reader has gone


async def close_shielded(source: object) -> None:
    """Close a source under trio, even in a task that is cancelled."""
    with trio.move_on_after(_CLOSING_TIME, shield=True):
        await close_source(source)


class _Trio:
    TooSlow: type[Exception] = trio.TooSlowError
    Event: Callable[[], Any] = trio.Event
    now = staticmethod(trio.current_time)

    def start(self, read: _Task, source: object) -> _Task:
        """Run `read` in a task. Returns what cancels it, and waits for that task to close the source."""
        reading, closed = trio.CancelScope(), trio.Event()
        errors: list[Exception] = []

        async def run() -> None:
            with reading:
                await read()
            try:
                await close_shielded(source)
            except Exception as error:
                errors.append(error)
            closed.set()

        async def stop() -> None:
            reading.cancel()
            with trio.CancelScope(shield=True):
                await closed.wait()
            if errors:
                raise errors[0]

        # A generator must not yield inside a nursery, so it cannot have a child task.
        trio.lowlevel.spawn_system_task(run, name="unbraid source", context=contextvars.copy_context())
        return stop

    async def wait(self, event: Any, deadline: float) -> None:
        with trio.move_on_at(deadline):
            await event.wait()


class _Asyncio:
    TooSlow: type[Exception] = TimeoutError
    Event: Callable[[], Any] = asyncio.Event

    def now(self) -> float:
        return asyncio.get_running_loop().time()

    def start(self, read: _Task, source: object) -> _Task:
        async def run() -> None:
            with suppress(asyncio.CancelledError):
                await read()
            await close_source(source)

        async def stop() -> None:
            task.get_loop().call_soon(task.cancel)  # by then it has started, and so it will close the source
            await asyncio.shield(task)

        task = asyncio.create_task(run(), name="unbraid source")
        return stop

    async def wait(self, event: Any, deadline: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline if deadline < math.inf else None):
                await event.wait()


def running() -> _Trio | _Asyncio:
    if trio.lowlevel.in_trio_task():
        return _Trio()
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError("stall_timeout, heartbeat and timers need a clock: run under asyncio or trio") from None
    return _Asyncio()


class TimedSource(Generic[_Read]):
    """Gives a source's items, and `woken` whenever the time that `deadline()` returns has come.

    It reads only when it is asked to. A read that takes `stall` seconds fails.
    """

    def __init__(
        self, source: AsyncIterator[_Read], deadline: Callable[[], float], woken: _Read, stall: float | None = None
    ) -> None:
        self._loop = running()
        self._source, self._deadline, self._woken = source, deadline, woken
        self._stall = math.inf if stall is None else stall
        self._stalls_at: float | None = None  # set while a read is under way
        self._asked, self._answered = self._loop.Event(), self._loop.Event()
        self._item = woken
        self._error: BaseException | None = None
        self._is_open, self._was_woken = True, False
        self._stop = self._loop.start(self._read, source)

    def __aiter__(self) -> "TimedSource[_Read]":
        return self

    async def __anext__(self) -> _Read:
        if self._stalls_at is None:
            self._stalls_at = self._loop.now() + self._stall
            self._asked.set()
        deadline = self._deadline()
        await self._loop.wait(self._answered, min(deadline, self._stalls_at))
        is_answered = self._answered.is_set()
        if not is_answered and self._stalls_at < deadline:
            raise self._loop.TooSlow(stalled(self._stall))
        # If both are ready they take turns, so that neither can keep the other waiting for ever.
        self._was_woken = not is_answered or (deadline <= self._loop.now() and not self._was_woken)
        if self._was_woken:
            return self._woken
        self._answered, self._stalls_at = self._loop.Event(), None
        if self._error is not None:
            raise self._error
        return self._item

    async def aclose(self) -> None:
        self._is_open = False
        await self._stop()

    async def _read(self) -> None:
        while self._is_open:
            await self._asked.wait()
            self._asked = self._loop.Event()
            try:
                self._item = await anext(self._source)
            except BaseException as error:  # the cancellation that `aclose` sends too, which ends the loop
                self._error = error
            self._answered.set()
