"""The inline runner over an async source.

`_loops` imports asyncio and trio, so it is imported only for a stream that needs a clock.
"""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Unpack

from pipeline._custom import Guard, Guards
from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._inline import Parser
from pipeline._plan import is_last
from pipeline._sources import HEARTBEAT, UNSTATED, check_stream, close_source, unfinished
from stages import Finish, Timer
from stages.events import Step
from stages.options import OptionArguments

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

    If the source fails, what was held is flushed as if the output had been cut, and then its exception is raised.
    `then`, `stall_timeout` and `heartbeat` are as in `Pipeline.stream`. Under asyncio, a stall raises `TimeoutError`.
    """
    check_stream(deltas, stall_timeout, heartbeat)
    steps = _steps(Parser(graph=graph, clock=_now, **options), deltas, Guards(then) if then else None, stall_timeout)
    return steps if heartbeat is None else _with_heartbeats(steps, heartbeat)


async def _steps(
    parser: Parser, deltas: AsyncIterable[str | Finish], guards: Guards | None, stall: float | None
) -> AsyncGenerator[Step, None]:
    source: AsyncIterator[str | Finish | Timer] = aiter(deltas)
    try:
        if parser._timers is not None or stall is not None:
            from pipeline._loops import TimedSource

            source = TimedSource(source, lambda: parser.deadline, _DUE, stall)
        while True:
            try:
                delta = await anext(source, UNSTATED)
            except Exception:
                step = unfinished(parser.finish("length"))
                yield step if guards is None else await guards.run(step)
                raise
            if not isinstance(delta, (Finish, Timer)):
                step = parser.feed(delta)
            elif isinstance(delta, Finish):
                step = parser.finish(None if delta.reason == "stop" and not delta.stated else delta.reason, delta.text)
            else:
                step = parser.wake()
            if guards is not None:
                step = await guards.run(step)
            yield step
            if is_last(step.events):
                return
    finally:
        await close_source(source)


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
