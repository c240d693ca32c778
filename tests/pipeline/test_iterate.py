"""`iterate` with guards and clocks, under trio and under asyncio. Both run on a mock clock."""

import asyncio
import contextvars
import selectors
from contextlib import aclosing

import pytest
import trio
from trio.testing import MockClock

import pipeline
from docs.examples import speech_chunker
from pipeline import Finish, Heartbeat
from tests.invariants import TOOLS
from tests.rendering import xml

CALL = xml("run", {"cmd": "ls"})


class JumpingLoop(asyncio.SelectorEventLoop):
    """Where it would sleep, it moves its clock."""

    def __init__(self):
        self.now = 0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every task is blocked"
                loop.now += timeout
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now


class Asyncio:
    sleep, task, TooSlow = staticmethod(asyncio.sleep), staticmethod(asyncio.current_task), TimeoutError

    async def within(self, seconds, work):
        async with asyncio.timeout(seconds):
            await work()

    def now(self):
        return asyncio.get_running_loop().time()

    def run(self, main):
        with asyncio.Runner(loop_factory=JumpingLoop) as runner:
            result = runner.run(main())
            assert not asyncio.all_tasks(runner.get_loop())
            return result


class Trio:
    sleep, task, TooSlow = staticmethod(trio.sleep), staticmethod(trio.lowlevel.current_task), trio.TooSlowError
    now = staticmethod(trio.current_time)

    async def within(self, seconds, work):
        with trio.fail_after(seconds):
            await work()

    def run(self, main):
        return trio.run(main, clock=MockClock(autojump_threshold=0))


@pytest.fixture(params=[Asyncio(), Trio()], ids=["asyncio", "trio"])
def loop(request):
    return request.param


class Source:
    """Sends each text, sleeps for each number, and raises each exception."""

    def __init__(self, loop, *items):
        self.loop, self.items, self.tasks, self.closed_at = loop, list(items), set(), None

    def __aiter__(self):
        return self

    async def __anext__(self):
        self.tasks.add(self.loop.task())
        while self.items:
            item = self.items.pop(0)
            if isinstance(item, BaseException):
                raise item
            if not isinstance(item, (int, float)):
                return item
            await self.loop.sleep(item)
        raise StopAsyncIteration

    async def aclose(self):
        self.tasks.add(self.loop.task())
        self.closed_at = self.loop.now()


def read(loop, source, pause=0, **options):
    """The events with their times, and the error that ended them."""

    async def main():
        events = []
        try:
            async for step in pipeline.iterate(source, **{"tools": TOOLS, "start": "content", **options}):
                events += [(loop.now(), getattr(event, "text", event)) for event in step.events]
                await loop.sleep(pause)
        except Exception as error:
            return events[1:], error
        return events[1:], None  # the first is `ReasoningEnded`

    return loop.run(main)


def test_a_stall_flushes_what_was_held_and_closes_the_source(loop):
    source = Source(loop, "a", 29, " <", 31, "b")
    events, error = read(loop, source, stall_timeout=30)
    assert "".join(text for _, text in events) == "a <"
    assert (type(error), events[-1][0], source.closed_at) == (loop.TooSlow, 59, 59)
    assert "stall_timeout" in str(error)


def test_a_slow_reader_is_not_a_stall(loop):
    events, error = read(loop, Source(loop, "a", "b"), pause=60, stall_timeout=1)
    assert ([event for _, event in events], error) == (["a", "b", pipeline.Finished("stop")], None)


def test_heartbeats_flow_in_silence_and_while_text_is_held(loop):
    held = [item for char in CALL[:25] for item in (char, 1)]
    source = Source(loop, "a", 25, "b", *held, CALL[25:])
    events, _ = read(loop, source, heartbeat=10, stall_timeout=26)
    assert [time for time, event in events if event == Heartbeat()] == [10, 20, 35, 45]
    assert (events[-1][1], len(source.tasks)) == (pipeline.Finished("tool_calls"), 1)


def test_heartbeats_flow_while_a_guard_waits_and_the_guard_has_the_context(loop):
    async def guard(step):
        await loop.sleep(15 * bool(step.content))
        return pipeline.Step(tuple(pipeline.ContentDelta(user.get()) if hasattr(e, "text") else e for e in step.events))

    user = contextvars.ContextVar("user")
    user.set("me")
    events, _ = read(loop, Source(loop, "<think>Hm.</think>\n", "a"), heartbeat=10, then=[guard])
    assert events[1:3] == [(10, Heartbeat()), (15, "me")]


def test_a_stage_is_woken(loop):
    events, _ = read(loop, Source(loop, "So", 2, " yes", Finish("length")), graph=speech_chunker.GRAPH)
    assert events == [(0.5, "So"), (2, " yes"), (2, pipeline.Finished("length"))]


@pytest.mark.parametrize("timed", [{}, {"stall_timeout": 9}, {"heartbeat": 9}], ids=["plain", "stall", "heartbeat"])
class TestEndings:
    def test_a_failing_source_raises_bare(self, loop, timed):
        source = Source(loop, "a", failure := OSError())
        assert (read(loop, source, **timed), source.closed_at) == (([(0, "a")], failure), 0)

    def test_none_is_not_text(self, loop, timed):
        assert "not NoneType" in str(read(loop, Source(loop, "a", None), **timed)[1])

    def test_a_failing_guard_lets_nothing_past(self, loop, timed):
        async def guard(step):
            raise PermissionError

        source = Source(loop, "a", "b")
        events, error = read(loop, source, then=[guard], **timed)
        assert (events, type(error), source.closed_at) == ([], PermissionError, 0)

    def test_an_error_in_closing_the_source_is_raised(self, loop, timed):
        class Stuck(Source):
            async def aclose(self):
                raise OSError

        assert type(read(loop, Stuck(loop, "a"), **timed)[1]) is OSError

    def test_leaving_closes_the_source(self, loop, timed):
        async def main():
            async with aclosing(pipeline.iterate(source, start="content", **timed)) as steps:
                await anext(steps)
            return source.closed_at

        source = Source(loop, "a", 60)
        assert loop.run(main) == 0

    def test_cancelling_closes_the_source(self, loop, timed):
        async def drain():
            async for _ in pipeline.iterate(source, start="content", **timed):
                pass

        async def main():
            with pytest.raises(loop.TooSlow):
                await loop.within(5, drain)
            return source.closed_at

        source = Source(loop, "a", 60)
        assert loop.run(main) == 5


def test_open_pipeline_under_asyncio_says_what_to_use():
    async def main():
        async with pipeline.open_pipeline():
            pass

    with pytest.raises(RuntimeError, match=r"pipeline\.iterate"):
        asyncio.run(main())


def test_under_asyncio_a_source_that_stalls_may_await_while_it_closes():
    async def source():
        try:
            yield "a"
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            released.append(True)

    async def main():
        async for _ in pipeline.iterate(source(), start="content", stall_timeout=30):
            pass

    released = []
    with pytest.raises(TimeoutError):
        Asyncio().run(main)
    assert released
