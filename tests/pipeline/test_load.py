"""Many streams at once, and long ones."""

import collections
import gc
import random
import tracemalloc
from contextlib import aclosing

import trio
from trio.testing import wait_all_tasks_blocked

import pipeline
import stages
from pipeline.testing import Pause, fixed_ids, jitter, random_cut, record, run_inline, script
from tests.invariants import TOOLS, TURNS


class Fragile:
    def __init__(self, options):
        pass

    def feed(self, item):
        if "\a" in getattr(item, "text", ""):
            raise ZeroDivisionError
        return [item]


GRAPH = pipeline.DEFAULT_GRAPH.after(stages.Reasoning, Fragile)
THINKING = [turn for turn in TURNS if turn.startswith("<think>Hm.")]
FATES = ["survives", "survives", "slow reader", "cancelled", "breaks", "source fails", "stage fails"]


async def test_chaos(autojump_clock):
    outcomes, closed = collections.Counter(), set()

    async def source(number, items):
        try:
            async with aclosing(script(*items)) as scripted:
                async for item in scripted:
                    yield item
        finally:
            closed.add(number)

    async def request(number):
        rng = random.Random(number)
        fate, options = rng.choice(FATES), {"tools": TOOLS, "start": "content"}
        options["arguments"] = rng.choice(["whole", "live"])
        text = rng.choice(THINKING).replace("Hm.", f"Stream {number}." + "\a" * (fate == "stage fails"))
        deltas = random_cut(text, number, longest=40)
        stop = rng.randrange(len(deltas))
        sent = deltas[:stop] if fate == "source fails" else deltas
        items = [item for delta in sent for item in (delta, *[Pause(rng.randint(0, 2))] * rng.randint(0, 1))]
        items += [OSError(number)] * (fate == "source fails")

        async def reading(steps):
            async for step in steps:
                yield step
                await trio.sleep(rng.randint(0, 9) * (fate == "slow reader"))

        await trio.sleep(rng.randint(0, 5))
        got, error = [], None
        with trio.move_on_after(rng.randint(1, 6) if fate == "cancelled" else 1e6):
            async with pipe.stream(source(number, items), ids=fixed_ids(), **options) as steps:
                if fate in ("cancelled", "breaks"):
                    async for step in steps:
                        got.append(step)
                        if fate == "breaks" and len(got) > stop:
                            break
                else:
                    recording = await record(reading(steps))
                    got, error = recording.steps, recording.error

        expected = run_inline(sent, finish="length" if fate == "source fails" else "stop", **options)
        if fate == "source fails":
            assert error.args == (number,)
            cut, flushed = pipeline.collect(expected[-1:]), pipeline.collect(got[-1:])
            assert got[:-1] == expected[:-1]
            assert (flushed.reasoning, flushed.content, got[-1].finish_reason) == (cut.reasoning, cut.content, None)
            withheld = [call for note in flushed.notes if note.kind == "withheld_call" for call in note.calls]
            assert len(withheld) == sum(call.done for call in expected[-1].call_deltas)
            assert not any(call.done for call in got[-1].call_deltas)
        elif fate in ("survives", "slow reader"):
            assert (got, error) == (expected, None)
        else:
            assert got == expected[: len(got)]
            assert isinstance(error, ZeroDivisionError) == (fate == "stage fails")
        outcomes[fate, len(got) == len(expected)] += 1

    async with pipeline.open_pipeline(GRAPH, window=3, pause=jitter(seed=1, most=5)) as pipe:
        async with trio.open_nursery() as nursery:
            for number in range(150):
                nursery.start_soon(request, number)
        await wait_all_tasks_blocked()
        assert pipe.statistics() == pipeline.Statistics(0, 0, 0)
    assert len(closed) == outcomes.total() == 150
    assert min(outcomes["survives", True], outcomes["cancelled", False], outcomes["stage fails", False]) > 4


def allocated():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


async def test_an_open_stream_takes_under_16_kb():
    async def source():
        yield "Some thought."
        await trio.sleep_forever()

    async def request():
        async with pipe.stream(source(), tools=TOOLS, start="reasoning") as steps:
            async for _ in steps:
                pass

    pipeline.parse("Compile the patterns first.", tools=TOOLS, start="reasoning")
    async with pipeline.open_pipeline() as pipe, trio.open_nursery() as nursery:
        tracemalloc.start()
        try:
            for _ in range(150):
                nursery.start_soon(request)
            await wait_all_tasks_blocked()
            each = allocated() / 150
        finally:
            tracemalloc.stop()
        assert pipe.statistics().open_streams == 150
        nursery.cancel_scope.cancel()
    assert each < 16_000


async def test_a_failed_stream_is_freed():
    async def fail():
        async with pipe.stream(script("x" * 100_000 + "\a"), start="reasoning") as steps:
            assert isinstance((await record(steps)).error, ZeroDivisionError)

    async with pipeline.open_pipeline(GRAPH) as pipe:
        await fail()
        tracemalloc.start()
        try:
            for _ in range(20):
                await fail()
            assert allocated() < 200_000
        finally:
            tracemalloc.stop()
