"""A stream that ends early loses nothing in silence, and no call runs that was refused or could run twice."""

import contextvars
import copy
import json

import msgspec
import pytest
import trio

import pipeline
import stages
from docs.examples import citations, loop_breaker, redactor
from pipeline import DEFAULT_GRAPH, CallAborted, CallDelta, ContentDelta, Finish, Finished, Note, Step, ToolCall
from pipeline.testing import Pause, check_cuts, fixed_ids, run_inline, script
from tests.invariants import TOOLS, calls_of
from tests.pipeline.test_custom import events, placed
from tests.rendering import hermes, xml

RM, LS = xml("run", {"cmd": "rm"}), xml("run", {"cmd": "ls"})
PARSED_RM = ("run", '{"cmd": "rm"}')
SECRET = "sk-4fT9xQ2mZ7"
REQUEST = contextvars.ContextVar("request")


def withheld(steps):
    notes = [note for note in events(steps, Note) if note.kind == "withheld_call"]
    return [(call.name, call.arguments) for note in notes for call in note.calls]


class Deadline:
    def __init__(self, options):
        self.timer = [stages.Timer(1)]

    def feed(self, item):
        return [item, *(self.timer and [self.timer.pop()])]

    def wake(self):
        return [Finish("length")]


@pytest.mark.parametrize("anchor", [stages.Scanner, stages.Deferral, stages.Content, stages.Merger])
async def test_a_stage_that_ends_the_stream_leaves_a_note_of_the_held_call(autojump_clock, recorded, anchor):
    source = script("Look:\n", RM, "\nSome prose", Pause(9))
    recording = await recorded(source, graph=DEFAULT_GRAPH.after(anchor, Deadline))
    message = recording.message
    assert message.tool_calls == []
    assert [(call.name, call.arguments) for note in message.notes for call in note.calls] == [PARSED_RM]
    assert "Some prose" in message.content + "".join(note.raw for note in message.notes)


async def test_a_guard_that_ends_the_stream_leaves_a_note_of_the_held_call(autojump_clock, recorded):
    async def stop(step):
        return Step((*step.events, Finished("length")))

    recording = await recorded(script(f"Look:\n{RM}", Pause(9)), then=[stop])
    assert (withheld(recording.steps), recording.message.tool_calls) == ([PARSED_RM], [])


def test_held_text_is_left_in_a_note():
    graph = placed("after", stages.Content, lambda item: [item, Finish("length")])
    [note] = pipeline.collect(run_inline(["One <tool_ca", "ll>"], graph=graph, tools=TOOLS, start="content")).notes
    assert (note.kind, note.offset, note.raw) == ("withheld_text", 4, "<tool_ca")


@pytest.mark.parametrize("arguments", ["whole", "live"])
@pytest.mark.parametrize("before", ["", "Look.\n"])
async def test_the_last_call_of_a_source_that_fails_is_withheld(recorded, before, arguments):
    async def source():
        yield before + RM
        raise OSError("reset")

    recording = await recorded(source(), arguments=arguments)
    assert isinstance(recording.error, OSError)
    assert (withheld(recording.steps), recording.message.tool_calls) == ([PARSED_RM], [])


# Guards


def refusing(cmd):
    async def guard(step):
        return Step(tuple(e for e in step.events if not (isinstance(e, ToolCall) and e.parsed_arguments["cmd"] == cmd)))

    return guard


async def test_a_live_call_that_a_guard_refuses_never_completes(recorded):
    recording = await recorded(script(*f"Look.\n{RM}\n{LS}"), arguments="live", then=[refusing("rm")])
    assert calls_of(recording.message) == [("run", {"cmd": "ls"})]
    assert [event.index for event in events(recording.steps, CallDelta) if event.done] == [1]
    assert events(recording.steps, CallAborted, ToolCall) == [CallAborted(0)]


async def test_a_live_call_that_a_guard_changes_comes_again_whole(recorded):
    async def soften(step):
        change = {"arguments": '{"cmd": "echo"}'}
        return Step(tuple(msgspec.structs.replace(e, **change) if isinstance(e, ToolCall) else e for e in step.events))

    recording = await recorded(script(*RM), arguments="live", then=[soften])
    assert calls_of(recording.message) == [("run", {"cmd": "echo"})]
    assert not any(event.done for event in events(recording.steps, CallDelta))


async def test_a_guard_can_tell_the_reader_that_it_waits(autojump_clock, recorded):
    async def ask(step):
        if step.tool_calls:
            yield Step((ContentDelta("Asking."),))
            await trio.sleep(60)
        yield step

    recording = await recorded(script(RM, Finish("stop")), then=[ask])
    timed = zip(recording.times, recording.steps, strict=True)
    assert [(time, step.content, len(step.tool_calls)) for time, step in timed if step.events][-2:] == [
        (0, "Asking.", 0),
        (60, "", 1),
    ]


# What a stage can rely on


async def test_a_stage_has_the_context_of_its_own_stream():
    graph = placed("after", stages.Content, lambda item: [ContentDelta(REQUEST.get()), item])
    contents = {}

    async def read(pipe, name):
        REQUEST.set(name)
        async with pipe.stream(script(), start="content") as steps:
            contents[name] = pipeline.collect([step async for step in steps]).content

    async with pipeline.open_pipeline(graph) as pipe, trio.open_nursery() as nursery:
        for name in "ab":
            nursery.start_soon(read, pipe, name)
    assert contents == {"a": "a", "b": "b"}


def test_a_stage_can_check_the_tools_and_add_a_call():
    class Add:
        def __init__(self, options):
            self.calls = [
                ToolCall(0, options.new_id(), name, "{}") for name in ("ping", "x") if options.tools.offers(name)
            ]

        def feed(self, item):
            return [*self.calls, item] if isinstance(item, Finish) else [item]

    message = pipeline.parse(LS, graph=DEFAULT_GRAPH.after(stages.ToolCalls, Add), tools=TOOLS, ids=fixed_ids())
    assert [(call.index, call.name) for call in message.tool_calls] == [(0, "run"), (1, "ping")]
    assert len({call.id for call in message.tool_calls}) == 2


def test_each_name_in_a_printed_graph_is_public():
    names = str(DEFAULT_GRAPH).replace("->", "").replace("|", "").replace(":", "").split()
    assert set(names) <= set(stages.__all__)


@pytest.mark.parametrize("start", ["reasoning", "unknown"])
def test_a_stage_after_the_scanner_sees_the_answer_after_a_doubted_closer(start):
    graph = placed("after", stages.Scanner, lambda item: [type(item)(item.text.upper())] if is_text(item) else [item])

    def is_text(item):
        return isinstance(item, (stages.ReasoningDelta, ContentDelta))

    message = check_cuts(f"```\nhm\n</think>\nlook.\n{LS}", graph=graph, tools=TOOLS, start=start, finish="stop")
    assert (message.reasoning, message.content, len(message.tool_calls)) == ("```\nHM", "LOOK.", 1)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_parser_refuses_to_be_copied(duplicate):
    with pytest.raises(TypeError, match="cannot be copied"):
        duplicate(pipeline.Parser(start="content"))


@pytest.mark.parametrize(
    ("word", "calls"), [("tool_calls", 1), ("end_turn", 1), ("max_tokens", 0), ("content_filter", 0)]
)
def test_finish_takes_an_apis_own_word(word, calls):
    text, options = f"Hm.\n{LS}\nOne moment.", {"tools": TOOLS, "start": "reasoning"}
    assert len(pipeline.parse(text, finish=word, **options).tool_calls) == calls
    assert len(pipeline.Parser(**options).finish(word, text).tool_calls) == calls
    assert Finish(word) == Finish("stop" if calls else "length")


# The examples


@pytest.mark.parametrize(
    "text",
    [
        f"<think>Is it {SECRET}</think>Yes, {SECRET}",
        f"Send this:\n{xml('run', {'cmd': SECRET})}\nOr not.\nUp to you.",
        f"Look.\n{hermes('run', {'cmd': SECRET})[:-16]}",
        f"{LS}\n<tool_response>{SECRET}",
    ],
)
def test_the_redactor_leaks_nothing(text):
    steps = run_inline(list(text), graph=redactor.GRAPH, tools=TOOLS, start="content", finish="stop")
    shown = msgspec.json.encode(pipeline.collect(steps)).decode()
    assert SECRET not in shown and "[hidden]" in shown


async def test_the_redactor_sees_the_note_that_a_guard_causes(autojump_clock, recorded):
    async def stop(step):
        return Step((Finished("length"),))

    source = script(f"Look:\n{xml('run', {'cmd': SECRET})}", Pause(9))
    recording = await recorded(source, graph=redactor.GRAPH, then=[stop])
    assert withheld(recording.steps) == [("run", json.dumps({"cmd": "[hidden]"}))]


def test_citations_keep_a_paragraph_break():
    message = check_cuts("One.[^a]\n\n[^b]\n\nTwo.", graph=citations.GRAPH, start="content")
    assert message.content == "One.\n\n\n\nTwo."


@pytest.mark.parametrize("size", [7, 333, 10**6])
def test_a_loop_is_ended_at_the_same_place_in_any_cut(size):
    def read(text):
        deltas = [text[at : at + size] for at in range(0, len(text), size)]
        return pipeline.collect(run_inline(deltas, graph=loop_breaker.GRAPH, tools=TOOLS, start="reasoning"))

    thinking, calling = read("Hm. " + "No, wait. " * 900), read("Hm.</think>Look.\n" + f"{LS}\n" * 200)
    assert (len(thinking.reasoning), thinking.finish_reason) == (4250, "length")
    assert (calls_of(calling), calling.finish_reason) == ([("run", {"cmd": "ls"})], "length")
    assert read(" ".join(map(str, range(3000)))).finish_reason == "stop"
