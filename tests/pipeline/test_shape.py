"""Each stage works in a task of its own, and every step goes through the deferral and the merger."""

import collections

import pytest
import trio

import pipeline
from pipeline import _jobs
from pipeline.testing import Pause, record, script
from tests.invariants import TOOLS
from tests.rendering import xml

CALL = xml("run", {"cmd": "ls"})


def task_name():
    return trio.lowlevel.current_task().name.removeprefix("unbraid ")


@pytest.mark.parametrize(
    ("before", "delta", "lanes"),
    [
        ("Hm", " yes", ["Reasoning"]),
        ("Hm.\n</think>\nIt", " is", ["Content"]),
        ("Hm.\n</think>\n" + CALL[:45], "s", []),
        ("Hm", f".\n</think>\n`{CALL}` is all.", ["Content", "Reasoning", "ToolCalls"]),
    ],
    ids=["reasoning", "content", "held", "all three"],
)
async def test_a_step_goes_through_the_deferral_task_its_lanes_and_the_merger_task(
    autojump_clock, before, delta, lanes
):
    async def note_the_task():
        woken[trio.current_time()].append(task_name())

    woken = collections.defaultdict(list)
    source = script(before, Pause(1), delta, Pause(1))
    async with (
        pipeline.open_pipeline(pause=note_the_task) as pipe,
        pipe.stream(source, tools=TOOLS, start="reasoning") as steps,
    ):
        await record(steps)
    scanner, deferral, *rest = woken[1]
    assert (scanner, deferral, rest[-1]) == ("Scanner", "Deferral", "Merger")
    assert sorted(rest) == sorted([*lanes, *["Merger"] * max(1, len(lanes))])


async def test_each_stage_is_fed_in_its_own_task_and_the_merger_joins(monkeypatch):
    def advance(self, slot, lane):
        seen.update((type(job.stages[slot]).__name__, task_name()) for job in self.jobs)
        real_advance(self, slot, lane)

    def join(self):
        seen.add(("join", task_name()))
        real_join(self)

    seen, real_advance, real_join = set(), _jobs.Round.advance, _jobs.Round.join
    monkeypatch.setattr(_jobs.Round, "advance", advance)  # calls within compiled code could not be watched
    monkeypatch.setattr(_jobs.Round, "join", join)
    async with (
        pipeline.open_pipeline() as pipe,
        pipe.stream(script("Hm.</think>Yes.\n", CALL), tools=TOOLS, start="reasoning") as steps,
    ):
        message = (await record(steps)).message
    assert (message.reasoning, message.content, len(message.tool_calls)) == ("Hm.", "Yes.", 1)
    assert seen == {("join", "Merger"), *((stage.__name__, stage.__name__) for stage in pipeline.DEFAULT_GRAPH)}
