"""The actor runner as a service sees it: one pipeline, and streams and batches that come and go."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, Unpack

import trio
from attrs import frozen

from pipeline._actors import Actors
from pipeline._batch import Batch
from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._guards import Guard, Guards
from pipeline._plan import Plan, plan_of
from pipeline._sources import check_stream
from pipeline._stream import Steps
from stages import Finish, Options
from stages.keywords import OptionArguments


@frozen
class Statistics:
    open_streams: int  # those of batches included
    open_batches: int
    steps_in_flight: int  # sent to the actors and not yet through them


class Pipeline:
    """Made by `open_pipeline`, and shared by any number of tasks."""

    def __init__(self, actors: Actors, plan: Plan, window: int) -> None:
        self._actors, self._plan, self._window = actors, plan, window
        self._streams: set[Steps] = set()
        self._batches: set[Batch[Any]] = set()
        self._closed = False

    def statistics(self) -> Statistics:
        streams = len(self._streams) + sum(batch._count() for batch in self._batches)
        return Statistics(streams, len(self._batches), self._actors.jobs_in_flight)

    @asynccontextmanager
    async def stream(
        self,
        deltas: AsyncIterable[str | Finish],
        *,
        then: Sequence[Guard] = (),
        stall_timeout: float | None = None,
        heartbeat: float | None = None,
        **options: Unpack[OptionArguments],
    ) -> AsyncIterator[Steps]:
        """Parse a source. Leaving the block, in any way, closes the source and frees the stream.

        `then` are stages that await, run on each step in a task of this stream. A source that is silent for
        `stall_timeout` seconds fails with `trio.TooSlowError`. After `heartbeat` seconds with no event, the reader
        gets a step with a `Heartbeat`.
        """
        self._check_open()
        check_stream(deltas, stall_timeout, heartbeat)
        checked = Options(**options)
        stages = self._plan.build(checked, copy_context())
        steps = Steps(self._actors, self._plan, stages, self._window, heartbeat, guarded=bool(then))
        guards = Guards(then, partial(steps._unreleased, checked)) if then else None
        errors: list[BaseException] = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(steps._pump, deltas, stall_timeout, errors)
            if guards is not None:
                nursery.start_soon(steps._guard, guards)
            if timers := self._plan.timers(stages, trio.current_time):
                nursery.start_soon(steps._ring, timers)
            self._streams.add(steps)
            try:
                yield steps
            except BaseException as error:  # raised below, so that it is not wrapped in a group
                errors.append(error)
            self._streams.discard(steps)
            steps._close(trio.ClosedResourceError("this stream has been left: read it inside its `async with`"))
        if errors:
            raise errors[0]

    @asynccontextmanager
    async def batch(self) -> AsyncIterator[Batch[Any]]:
        """Parse many streams from one loop. Leaving the block frees them all."""
        self._check_open()
        batch: Batch[Any] = Batch(self._actors, self._plan, self._window)
        self._batches.add(batch)
        try:
            yield batch
        finally:
            self._batches.discard(batch)
            batch._close(trio.ClosedResourceError("this batch has been left: use it inside its `async with`"))

    def _check_open(self) -> None:
        if self._closed:
            raise trio.ClosedResourceError("this pipeline is closed: use it inside `async with open_pipeline()`")

    def _close(self) -> None:
        self._closed = True
        users: list[Steps | Batch[Any]] = [*self._streams, *self._batches]
        for user in users:
            user._close(trio.BrokenResourceError("the pipeline was closed: keep it open until its readers are done"))
        self._streams.clear()
        self._batches.clear()


@asynccontextmanager
async def open_pipeline(
    graph: Graph = DEFAULT_GRAPH, *, window: int = 16, pause: Callable[[], Awaitable[object]] | None = None
) -> AsyncIterator[Pipeline]:
    """Run a graph's stages as trio tasks until the block is left.

    A stream's source is read at most `window` steps ahead of its reader. `pause` is for tests: every actor awaits it
    before each message.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "open_pipeline runs only under trio: under asyncio use pipeline.iterate, which takes the same graph and "
            "options, and with no event loop use pipeline.Parser"
        )
    if not isinstance(window, int) or window < 1:
        raise ValueError(f"window is {window!r}: pass a whole number of steps, 1 or more")
    plan = plan_of(graph)
    actors = Actors(plan, pause)
    pipe = Pipeline(actors, plan, window)
    failure: BaseException | None = None
    try:
        async with trio.open_nursery() as nursery:
            actors.start(nursery)
            try:
                yield pipe
            except BaseException as error:  # raised below, so that it is not wrapped in a group
                failure = error
            pipe._close()
            nursery.cancel_scope.cancel()
    finally:
        actors.clear()
    if failure is not None:
        raise failure
