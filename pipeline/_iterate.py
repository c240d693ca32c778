"""The inline runner over an async source.

`_loops` imports asyncio and trio, so it is imported only for a stream that needs a clock.
"""

import math
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Unpack

from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._guards import Guard, Guards
from pipeline._plan import FAILED, is_last, plan_of, unreleased
from pipeline._runner import Runner
from pipeline._sources import HEARTBEAT, UNSTATED, check_stream, close_source, unfinished
from stages import Finish, Options, Timer
from stages.events import Step
from stages.keywords import OptionArguments

_DUE = Timer(0)  # stands among the deltas where a stage's timer has run out


def iterate(
    deltas: AsyncIterable[str | Finish],
    *,
    graph: Graph = DEFAULT_GRAPH,
    then: Sequence[Guard] = (),
    stall_timeout: float | None = None,
    heartbeat: float | None = None,
    **options: Unpack[OptionArguments],
) -> AsyncGenerator[Step, None]:
    """The steps of an async source, under asyncio or any other loop. Closing it closes the source.

    If the source fails, held text is flushed, any held call is withheld with a note, and its exception is raised.
    `then`, `stall_timeout` and `heartbeat` are as in `Pipeline.stream`. Under asyncio, a stall raises `TimeoutError`.
    """
    check_stream(deltas, stall_timeout, heartbeat)
    checked = Options(**options)
    runner = Runner(plan_of(graph), checked, _now)
    steps = _steps(runner, deltas, stall_timeout)
    if then:
        steps = _guarded(steps, Guards(then, partial(unreleased, runner.stages, len(runner.stages), checked)))
    return steps if heartbeat is None else _with_heartbeats(steps, heartbeat)


async def _steps(
    runner: Runner, deltas: AsyncIterable[str | Finish], stall: float | None
) -> AsyncGenerator[Step, None]:
    source: AsyncIterator[str | Finish | Timer] = aiter(deltas)
    try:
        if runner.timers is not None or stall is not None:
            from pipeline._loops import TimedSource

            source = TimedSource(source, lambda: runner.timers.deadline if runner.timers else math.inf, _DUE, stall)
        while not runner.finished:
            try:
                delta = await anext(source, UNSTATED)
            except Exception:
                yield unfinished(runner.finish_with(FAILED))
                raise
            if isinstance(delta, Finish):
                yield runner.finish_with(delta)
            else:
                yield runner.wake() if delta is _DUE else runner.feed(delta)
    finally:
        await close_source(source)


async def _guarded(steps: AsyncGenerator[Step, None], guards: Guards) -> AsyncGenerator[Step, None]:
    async with aclosing(steps):
        async for given in steps:
            async with aclosing(guards.run(given)) as results:
                async for step in results:
                    yield step
                    if is_last(step.events):
                        return


async def _with_heartbeats(steps: AsyncIterator[Step], seconds: float) -> AsyncGenerator[Step, None]:
    from pipeline._loops import TimedSource

    due = _now() + seconds
    async with aclosing(TimedSource(steps, lambda: due, HEARTBEAT)) as timed:
        async for step in timed:
            yield step
            if step.events:
                due = _now() + seconds


def _now() -> float:
    from pipeline._loops import running

    return running().now()
