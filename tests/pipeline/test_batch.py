import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import pipeline
from pipeline import Finish, LimitError, Limits, Statistics
from pipeline.testing import fixed_ids, jitter, random_cut, run_inline
from tests.invariants import TOOLS, TURNS

TIGHT = {"start": "unknown", "limits": Limits(held=3)}


@pytest.fixture
async def pipe():
    async with pipeline.open_pipeline(window=2, pause=jitter()) as pipe:
        yield pipe
        await wait_all_tasks_blocked()
        assert pipe.statistics() == Statistics(0, 0, 0)


@pytest.fixture
async def batch(pipe):
    async with pipe.batch() as batch:
        yield batch


async def step(batch, deltas):
    await batch.send(deltas)
    return await batch.receive()


async def test_each_stream_gets_the_steps_that_it_would_inline(autojump_clock, pipe, batch):
    cuts = [[*random_cut(turn, seed), Finish()] for seed, turn in enumerate(TURNS[::8])]
    got = [[] for _ in cuts]
    for key in range(len(cuts)):
        batch.add(key, tools=TOOLS, start="content", ids=fixed_ids())
    for index in range(max(map(len, cuts))):
        for key, result in (await step(batch, {k: cut[index] for k, cut in enumerate(cuts) if cut[index:]})).items():
            got[key].append(result)
    assert got == [run_inline(cut[:-1], tools=TOOLS, start="content") for cut in cuts]
    assert pipe.statistics().open_streams == 0


async def test_sends_run_a_window_ahead_and_a_cancelled_one_sends_nothing(autojump_clock, batch):
    batch.add("a", start="content")
    await batch.send({"a": "1"})
    await batch.send({"a": "2"})
    with trio.move_on_after(1) as scope:
        await batch.send({"a": "lost"})
    assert scope.cancelled_caught
    assert [(await batch.receive())["a"].content for _ in range(2)] == ["1", "2"]
    with trio.move_on_after(1):
        await batch.receive()
    assert (await step(batch, {"a": Finish("stop", "3")}))["a"].content == "3"


async def test_a_failure_is_the_result_of_its_own_key_until_that_is_dropped(autojump_clock, pipe, batch):
    batch.add("bad", **TIGHT)
    batch.add("good", start="content")
    for _ in range(2):
        results = await step(batch, {"bad": "too long" * 999, "good": "x"})
        assert (type(results["bad"]), results["good"].content) == (LimitError, "x")
    assert pipe.statistics().open_streams == 1
    batch.drop("bad")
    with pytest.raises(ValueError, match="no open stream 'bad'"):
        await batch.send({"good": "not sent", "bad": "x"})
    assert (await step(batch, {"good": "y"}))["good"].content == "y"


@pytest.mark.parametrize("last", ["old", Finish("stop", "old")])
async def test_a_dropped_stream_never_reaches_the_next_with_its_key(autojump_clock, batch, last):
    batch.add("a", start="content")
    await batch.send({"a": last})
    batch.drop("a")
    batch.add("a", start="content")
    await batch.send({"a": "new"})
    assert await batch.receive() == {}
    assert (await batch.receive())["a"].content == "new"


async def test_misuse(autojump_clock, batch):
    batch.add("a", start="content")
    with pytest.raises(ValueError, match="finish or drop it first"):
        batch.add("a", start="content")
    with pytest.raises(TypeError, match="decode"):
        await batch.send({"a": b"x"})
    await step(batch, {"a": Finish()})
    with pytest.raises(ValueError, match="nothing after its Finish"):
        await batch.send({"a": "x"})


async def test_a_closed_pipeline_breaks_a_waiting_receiver(nursery):
    async def receive(task_status):
        async with pipe.batch() as batch:
            task_status.started()
            with pytest.raises(trio.BrokenResourceError):
                await batch.receive()
            broken.set()

    broken = trio.Event()
    async with pipeline.open_pipeline() as pipe:
        await nursery.start(receive)
    await broken.wait()
