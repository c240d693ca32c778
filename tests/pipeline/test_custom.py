"""What a user's stages and guards can do, under every runner that takes an async source."""

import math

import pytest
import trio
from msgspec.structs import replace

import pipeline
import stages
from docs.examples import speech_chunker, thinking_budget
from pipeline import DEFAULT_GRAPH, CallAborted, CallDelta, ContentDelta, Finish, Finished, Step, ToolCall
from pipeline.testing import Pause, check_cuts, record, run_actors, run_inline, script
from tests.invariants import TOOLS
from tests.rendering import xml

RM, LS = xml("run", {"cmd": "rm"}), xml("ping", {})
PLACES = [(place, anchor) for anchor in DEFAULT_GRAPH for place in ("before", "after")]
AFTER_THE_CALLS = [("after", stages.ToolCalls), ("before", stages.Merger), ("after", stages.Merger)]


def stage(change):
    """A stage that sends on what `change` makes of each item."""
    return type("Change", (), {"__init__": lambda self, options: None, "feed": lambda self, item: change(item)})


def placed(place, anchor, change):
    return getattr(DEFAULT_GRAPH, place)(anchor, stage(change))


def events(steps, *kinds):
    return [event for step in steps for event in step.events if isinstance(event, kinds or object)]


class Endless:
    closed = False

    def __aiter__(self):
        return self

    async def __anext__(self):
        return "Wait. "

    async def aclose(self):
        self.closed = True


# Ending a stream


async def test_a_stage_ends_its_stream_and_the_source_is_closed(recorded):
    source = Endless()
    recording = await recorded(source, graph=thinking_budget.GRAPH, start="reasoning", settings={"thinking_budget": 8})
    assert (recording.message.reasoning, recording.error, source.closed) == ("Wait. Wa", None, True)
    assert recording.steps[-1].events[-1] == Finished("length")


def test_a_budget_cuts_at_the_same_place_in_any_cut_and_no_later_call_runs():
    options = {"graph": thinking_budget.GRAPH, "tools": TOOLS, "start": "reasoning"}
    message = check_cuts(f"Too long.</think>Yes.\n{LS}", settings={"thinking_budget": 3}, **options)
    assert (message.reasoning, message.content, message.tool_calls, message.finish_reason) == ("Too", "", [], "length")
    assert pipeline.parse(f"Short.</think>{LS}", **options).finish_reason == "tool_calls"


@pytest.mark.parametrize("ending", [Finish("length"), Finished("length")])
@pytest.mark.parametrize(("place", "anchor"), PLACES)
async def test_a_stage_anywhere_can_end_the_stream_alike_under_both_runners(place, anchor, ending):
    def ends_at(count):
        def factory(options):
            seen = iter(range(count))
            return stage(lambda item: [item] if next(seen, None) is not None else [ending, item])(options)

        return getattr(DEFAULT_GRAPH, place)(anchor, factory)

    deltas = ["a", " b</think>c", " d\n" + RM[:45], RM[45:] + "\n" + LS[:9], LS[9:]]
    for count in (0, 1, 3):
        options = {"graph": ends_at(count), "tools": TOOLS, "start": "reasoning", "arguments": "live"}
        steps = run_inline(deltas, **options)
        assert steps == await run_actors(deltas, **options)
        assert events(steps, Finished) == [steps[-1].events[-1]]
        assert count or steps[-1].finish_reason == "length"
        closed = [event.index for event in events(steps, CallAborted, CallDelta) if getattr(event, "done", True)]
        assert closed == [event.index for event in events(steps, CallDelta) if event.name]


def test_a_parser_that_a_stage_ended_gives_empty_steps():
    parser = pipeline.Parser(graph=thinking_budget.GRAPH, start="reasoning", settings={"thinking_budget": 2})
    assert (parser.feed("a").finish_reason, parser.finished) == (None, False)
    assert (parser.feed("bc").finish_reason, parser.finished) == ("length", True)
    assert parser.feed("d") == parser.finish() == Step()


def test_a_lane_can_change_the_reason(run):
    graph = placed("after", stages.Reasoning, lambda item: [Finish("length") if isinstance(item, Finish) else item])
    assert run(["a"], graph=graph, start="content")[-1].finish_reason == "length"


async def test_a_guard_ends_its_stream(recorded):
    async def guard(step):
        return Step((Finished("length"), *step.events))

    source = Endless()
    recording = await recorded(source, start="reasoning", then=[guard])
    assert (recording.steps, source.closed) == ([Step((pipeline.ReasoningDelta("Wait."), Finished("length")))], True)


async def test_in_a_batch_the_key_of_an_ended_stream_is_closed_and_sends_on_their_way_are_ignored(nursery):
    async with pipeline.open_pipeline(thinking_budget.GRAPH, window=2) as pipe, pipe.batch() as batch:
        batch.add("short", start="reasoning", settings={"thinking_budget": 1})
        batch.add("long", start="reasoning")
        for _ in range(3):
            nursery.start_soon(batch.send, {"short": "ab", "long": "ab"})
        await trio.testing.wait_all_tasks_blocked()
        results = [await batch.receive() for _ in range(3)]
        assert [list(each) for each in results] == [["short", "long"], ["long"], ["long"]]
        assert (results[0]["short"].finish_reason, pipe.statistics().open_streams) == ("length", 1)
        batch.add("short", start="content")


# Timers


def spoken(recording):
    return [(time, event.text) for time, event in recording.events if isinstance(event, ContentDelta)]


async def test_a_stage_is_woken_when_the_model_pauses(autojump_clock, recorded):
    source = script("One.", " Two", Pause(0.25), " and", Pause(0.25), " a", Pause(9), " half", Pause(0.25))
    recording = await recorded(source, graph=speech_chunker.GRAPH)
    assert spoken(recording) == [(0, "One."), (1, " Two and a"), (9.75, " half")]


class Deadline:
    """Ends the stream a second after its first item."""

    def __init__(self, options):
        self.timer = [stages.Timer(1)]

    def feed(self, item):
        timer, self.timer = self.timer, []
        return [*timer, item]

    def wake(self):
        return [Finish("length")]


@pytest.mark.parametrize(("place", "anchor"), [*PLACES[:6], *PLACES[-2:]])
async def test_a_timer_can_end_the_stream_from_anywhere(autojump_clock, recorded, place, anchor):
    source = script("a", Pause(0.5), "b", Pause(60), "c")
    recording = await recorded(source, graph=getattr(DEFAULT_GRAPH, place)(anchor, Deadline), start="reasoning")
    assert (recording.message.reasoning, recording.events[-1]) == ("ab", (1, Finished("length")))
    assert trio.current_time() == 1


async def test_a_timer_that_is_replaced_while_it_is_due_does_not_ring(autojump_clock):
    async def slowly():
        await trio.sleep(1)

    source = script("a", Pause(10), "b", Pause(100))
    async with (
        pipeline.open_pipeline(speech_chunker.GRAPH, pause=slowly) as pipe,
        pipe.stream(source, start="content", settings={"patience": 8.5}) as steps,
    ):
        assert [text for _, text in spoken(await record(steps))] == ["ab"]


async def test_a_timer_waits_for_a_slow_reader(autojump_clock):
    class Metronome(Deadline):
        def wake(self):
            beats.append(trio.current_time())
            return [stages.Timer(1)]

    beats = []
    async with (
        pipeline.open_pipeline(DEFAULT_GRAPH.after(stages.Content, Metronome), window=4) as pipe,
        pipe.stream(script("a", Pause(math.inf)), start="content"),
    ):
        await trio.sleep(100)
    assert beats == [1, 2, 3]


def test_a_parser_is_woken_by_its_caller():
    now = 5
    parser = pipeline.Parser(graph=speech_chunker.GRAPH, start="content", clock=lambda: now)
    assert parser.deadline == math.inf
    assert (parser.feed("So").content, parser.deadline, parser.wake()) == ("", 5.5, Step())
    now = 6
    assert (parser.wake().content, parser.deadline) == ("So", math.inf)


async def test_a_batch_wakes_stages_at_the_next_send(autojump_clock):
    async with pipeline.open_pipeline(speech_chunker.GRAPH) as pipe, pipe.batch() as batch:
        for key in "ab":
            batch.add(key, start="content")
        await batch.send({"a": "So", "b": "Oh"})
        await batch.receive()
        await trio.sleep_until(batch.deadline)
        await batch.send({"b": " no. And"})
        assert {key: step.content for key, step in (await batch.receive()).items()} == {"a": "So", "b": "Oh no."}
        batch.drop("b")
        assert (trio.current_time(), batch.deadline) == (0.5, math.inf)


def test_a_timer_needs_a_wake_method(run):
    with pytest.raises(TypeError, match=r"give it a wake\(\)"):
        run(["a"], graph=placed("after", stages.Content, lambda item: [item, stages.Timer(1)]), start="content")


# Consistent steps


def no_rm(item):
    """It knows a live call only by its first fragment."""
    return [] if getattr(item, "name", None) == "run" else [item]


def one_more(item):
    return [item, ToolCall(0, "mine", "ping", "{}")] if isinstance(item, (Finish, Finished)) else [item]


def never_done(item):
    return [] if getattr(item, "done", False) else [item]


def renumbered(item):
    return [replace(item, index=7) if isinstance(item, (ToolCall, CallDelta)) else item]


@pytest.mark.parametrize("where", [*AFTER_THE_CALLS, "guard"], ids=["lane", "before merger", "after merger", "guard"])
@pytest.mark.parametrize(
    ("change", "text", "arguments", "indexes", "aborted", "reason"),
    [
        (no_rm, RM + LS, "whole", [0], [], "tool_calls"),
        (no_rm, RM + LS, "live", [0], [], "tool_calls"),
        (no_rm, RM, "whole", [], [], "stop"),
        (no_rm, RM, "live", [], [], "stop"),
        (one_more, "Hi.", "whole", [0], [], "tool_calls"),
        (one_more, RM, "live", [0, 1], [], "tool_calls"),
        (never_done, RM, "live", [0], [0], "stop"),
        (renumbered, RM + LS, "live", [0, 1], [], "tool_calls"),
    ],
)
async def test_steps_are_consistent_whatever_is_changed(
    recorded, where, change, text, arguments, indexes, aborted, reason
):
    async def guard(step):
        return Step(tuple(out for event in step.events for out in change(event)))

    how = {"then": [guard]} if where == "guard" else {"graph": placed(*where, change)}
    steps = (await recorded(script(text[:50], text[50:]), arguments=arguments, **how)).steps
    calls = events(steps, ToolCall, CallDelta)
    assert [call.index for call in calls if call.name] == indexes
    assert {call.index for call in calls} == set(indexes)
    assert [event.index for event in events(steps, CallAborted)] == aborted
    assert events(steps, Finished) == [steps[-1].events[-1]] == [Finished(reason)]


async def test_a_guard_that_drops_the_last_step_does_not_drop_the_finish(recorded):
    async def guard(step):
        return Step()

    assert (await recorded(script(RM), then=[guard])).steps[-1] == Step((Finished("stop"),))


# What the runners hand on


async def test_stages_get_tokens_settings_and_whether_the_finish_was_stated(recorded):
    def factory(options):
        seen.append(options.settings)
        return stage(lambda item: seen.append((type(item), getattr(item, "stated", None))) or [item])(options)

    class Text(str):
        pass

    for last, stated in (([], False), ([Finish()], True)):
        seen = []
        source = script(stages.Token("<think>"), Text("a"), *last)
        await recorded(source, graph=DEFAULT_GRAPH.before(stages.Scanner, factory), settings={"a": 1})
        assert seen == [{"a": 1}, (stages.Token, None), (str, None), (Finish, stated)]


@pytest.mark.parametrize(("finish", "stated"), [(None, False), ("stop", True)])
def test_no_reason_is_an_unstated_finish(run, finish, stated):
    seen = []
    graph = placed("before", stages.Scanner, lambda item: seen.append(item) or [item])
    run(["a"], graph=graph, start="content", finish=finish)
    pipeline.parse("a", graph=graph, finish=finish)
    pipeline.parse("a", graph=graph)
    assert seen == [*["a", Finish(stated=stated)] * 2, "a", Finish(stated=False)]


def test_the_finish_brings_its_spans_to_the_reader(run):
    spans = (("content", 0, 1),)
    graph = placed("after", stages.Deferral, lambda i: [replace(i, spans=spans) if isinstance(i, Finish) else i])
    steps = run(["a"], graph=graph.after(stages.Merger, stage(lambda item: [item])), start="content")
    assert steps[-1].events[-1].spans == spans


async def test_a_prompt_says_where_the_output_starts(recorded):
    prompt = "<|im_start|>assistant\n<think>\n"
    assert (await recorded(script("a"), start=None, prompt=prompt)).message.reasoning == "a"
    assert pipeline.parse("a", prompt=prompt).reasoning == "a"


async def test_a_guard_that_is_not_async_is_told_so():
    with pytest.raises(TypeError, match="async def"):
        await anext(pipeline.iterate(script("Hi"), start="content", then=[lambda step: step]))
