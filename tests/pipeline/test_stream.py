"""A stream's lifetime on the actors."""

import contextvars
import gc
import weakref

import pytest
import trio
from trio.testing import assert_checkpoints, wait_all_tasks_blocked

import pipeline
import stages
from pipeline import Finish, Heartbeat, Statistics, Step, ToolCall
from pipeline.testing import Pause, record, script
from tests.rendering import tool, xml

TOOLS = [tool("run", cmd="string")]
CALL = xml("run", {"cmd": "ls"})
IDLE = Statistics(open_streams=0, open_batches=0, steps_in_flight=0)


class Explode:
    def __init__(self, options):
        pass

    def feed(self, item):
        if "boom" in getattr(item, "text", ""):
            raise ZeroDivisionError("boom")
        return [item]


@pytest.fixture
async def pipe():
    """Every test ends by proving that nothing was left."""
    async with pipeline.open_pipeline(pipeline.DEFAULT_GRAPH.after(stages.Content, Explode), window=4) as pipe:
        yield pipe
        await wait_all_tasks_blocked()
        assert pipe.statistics() == IDLE


class Endless:
    def __init__(self, text="word "):
        self.text, self.read, self.closed = text, 0, False

    def __aiter__(self):
        return self

    async def __anext__(self):
        self.read += 1
        return self.text

    async def aclose(self):
        await trio.sleep(1)
        self.closed = True


async def recorded(pipe, *items, start="content", **options):
    async with pipe.stream(script(*items), tools=TOOLS, start=start, **options) as steps:
        return await record(steps)


async def test_a_slow_reader_stops_its_own_source_and_no_other_stream(autojump_clock, pipe):
    source = Endless()
    async with pipe.stream(source, start="content") as steps:
        assert (await recorded(pipe, *"x" * 100)).message.content == "x" * 100
        assert source.read == 4
        await steps.receive()
        await wait_all_tasks_blocked()
        assert source.read == 5


async def test_a_hold_longer_than_the_window_does_not_deadlock(autojump_clock, pipe):
    assert len((await recorded(pipe, *CALL, start="reasoning")).message.tool_calls) == 1


async def test_break_closes_the_source(autojump_clock, pipe):
    source = Endless()
    async with pipe.stream(source, start="content") as steps:
        async for _ in steps:
            assert pipe.statistics().open_streams == 1
            break
    assert source.closed
    with pytest.raises(trio.ClosedResourceError, match="inside its `async with`"):
        await steps.receive()


@pytest.mark.parametrize("ticks", range(14))
async def test_cancellation_at_any_point_closes_the_source(autojump_clock, pipe, nursery, ticks):
    async def cancel():
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        scope.cancel()

    source = Endless()
    nursery.start_soon(cancel)
    with trio.CancelScope() as scope:
        async with pipe.stream(source, start="content") as steps:
            await record(steps)
    assert scope.cancelled_caught
    assert source.closed


async def test_a_time_out_around_receive_loses_nothing(autojump_clock, pipe):
    got, timeouts = [], 0
    async with pipe.stream(script("a", Pause(10), "b", Pause(10), "c"), start="content") as steps:
        while not (got and got[-1].finish_reason):
            with trio.move_on_after(1) as scope, assert_checkpoints():
                got.append(await steps.receive())
            timeouts += scope.cancelled_caught
    assert (pipeline.collect(got).content, timeouts > 10) == ("abc", True)


async def test_a_failing_source_flushes_then_raises_bare_and_runs_no_held_call(autojump_clock, pipe):
    error = ConnectionError("gone")
    recording = await recorded(pipe, "Hm. ", CALL, error, start="reasoning")
    assert recording.error is error
    assert (recording.message.reasoning, recording.message.tool_calls) == ("Hm. " + CALL, [])
    assert not any(step.finish_reason for step in recording.steps)


async def test_errors_leave_the_blocks_bare():
    with pytest.raises(ConnectionError):
        async with pipeline.open_pipeline() as pipe, pipe.stream(script(ConnectionError()), start="content") as steps:
            async for _ in steps:
                pass


async def test_an_error_in_closing_the_source_is_raised(autojump_clock, pipe):
    class Stuck(Endless):
        async def aclose(self):
            raise OSError("close failed")

    with pytest.raises(OSError, match="close failed"):
        async with pipe.stream(Stuck(), start="content") as steps:
            await steps.receive()


async def test_a_source_that_will_not_close_is_given_five_seconds(autojump_clock, pipe):
    class Stuck(Endless):
        async def aclose(self):
            await trio.sleep_forever()

    async with pipe.stream(Stuck(), start="content") as steps:
        await steps.receive()
    assert trio.current_time() == 5


async def test_a_failing_stage_fails_its_own_stream_after_the_earlier_steps(autojump_clock, pipe):
    async with pipe.stream(script("fine", Pause(5), " still"), start="content") as other:
        recording = await recorded(pipe, "a", "boom", "c")
        assert (recording.message.content, type(recording.error)) == ("a", ZeroDivisionError)
        assert (await record(other)).message.content == "fine still"


async def test_a_limit_fails_its_own_stream_and_closes_the_source(autojump_clock, pipe):
    source = Endless()
    async with pipe.stream(source, start="unknown", limits=pipeline.Limits(held=100)) as steps:
        assert (await record(steps)).error.limit == "held"
        await trio.sleep(2)
        assert source.closed


async def test_a_pipeline_closed_under_its_readers_breaks_them(nursery, autojump_clock):
    async def read(task_status):
        async with pipe.stream(script("a", Pause(3600)), start="content") as steps:
            task_status.started()
            errors.append((await record(steps)).error)

    errors = []
    async with pipeline.open_pipeline() as pipe:
        await nursery.start(read)
    await wait_all_tasks_blocked()
    assert [type(error) for error in errors] == [trio.BrokenResourceError]
    assert pipe.statistics() == IDLE
    with pytest.raises(trio.ClosedResourceError, match="open_pipeline"):
        await recorded(pipe, "a")


async def test_leaving_frees_every_stage_without_the_collector(autojump_clock):
    class Watched(Explode):
        def __init__(self, options):
            alive.add(self)

    alive = weakref.WeakSet()
    gc.disable()
    try:
        async with pipeline.open_pipeline(pipeline.DEFAULT_GRAPH.after(stages.Content, Watched)) as pipe:
            async with pipe.stream(script("a", Pause(1)), start="content") as steps:
                await steps.receive()
                assert len(alive) == 1
            assert len(alive) == 0
    finally:
        gc.enable()


async def test_an_hour_long_stall(autojump_clock, pipe):
    recording = await recorded(pipe, "a", Pause(3599), "b", Pause(3601), "c", stall_timeout=3600)
    assert (recording.message.content, type(recording.error)) == ("ab", trio.TooSlowError)
    assert recording.times[-1] == 3599 + 3600


async def test_a_slow_reader_is_not_a_stall(autojump_clock, pipe):
    async with pipe.stream(script(*"abcdefghij"), start="content", stall_timeout=1) as steps:
        await trio.sleep(60)
        recording = await record(steps)
    assert (recording.message.content, recording.error) == ("abcdefghij", None)


async def test_heartbeats_flow_in_silence_and_while_text_is_held(autojump_clock, pipe):
    held = [item for char in CALL[:25] for item in (char, Pause(1))]
    recording = await recorded(pipe, "a", Pause(25), "b", *held, CALL[25:], heartbeat=10)
    assert [time for time, event in recording.events if event == Heartbeat()] == [10, 20, 35, 45]
    assert len(recording.message.tool_calls) == 1


async def test_a_guard_holds_up_only_its_own_stream_and_keeps_its_context(autojump_clock, pipe):
    request = contextvars.ContextVar("request")

    async def guard(step):
        seen.add((request.get(), trio.current_effective_deadline()))
        await trio.sleep(100)
        return step

    seen = set()
    request.set("mine")
    with trio.fail_at(1000):
        async with pipe.stream(script("a"), start="content", then=[guard]) as steps:
            assert (await recorded(pipe, "b")).times == [0, 0]
            assert (await record(steps)).times == [100, 200]
    assert seen == {("mine", 1000)}


async def test_a_time_out_during_a_guard_loses_no_step(autojump_clock, pipe):
    async def guard(step):
        await trio.sleep(10)
        return step

    async with pipe.stream(script("a"), start="content", then=[guard]) as steps:
        with trio.move_on_after(5):
            await steps.receive()
        assert (await record(steps)).message.content == "a"


async def test_vetoing_every_call_finishes_with_stop(autojump_clock, pipe):
    async def veto(step):
        return Step(tuple(event for event in step.events if not isinstance(event, ToolCall)))

    assert (await recorded(pipe, CALL, then=[veto])).steps[-1].finish_reason == "stop"


async def test_a_failing_guard_lets_nothing_past(autojump_clock, pipe):
    async def guard(step):
        if step.tool_calls:
            raise PermissionError
        return step

    recording = await recorded(pipe, "a", CALL, then=[guard])
    assert (recording.message.content, recording.message.tool_calls) == ("a", [])
    assert type(recording.error) is PermissionError


async def test_a_finish_ends_the_stream_with_its_text(autojump_clock, pipe):
    message = (await recorded(pipe, "a", Finish("length", "b"), "never read")).message
    assert (message.content, message.finish_reason) == ("ab", "length")
