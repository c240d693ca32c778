"""What a message gives to evaluation and training, and events as JSON."""

import msgspec
import pytest

import pipeline
from pipeline import CallDelta, Finished, Message, Note, Step, ToolCall

CALL = ToolCall(0, "call_1", "run", '{"n": 12345678901234567890123, "s": "é"}')
EVENTS = [
    pipeline.ReasoningDelta("a"),
    pipeline.ContentDelta("a"),
    pipeline.ReasoningEnded(),
    pipeline.Heartbeat(),
    CALL,
    CallDelta(1, "{", "call_2", "run"),
    pipeline.CallAborted(1),
    Note("stranded_call", 3, "raw", (CALL,)),
    Finished("tool_calls", (("content", 0, 1),)),
]


class Citation(pipeline.Event, frozen=True):
    type: str


@pytest.mark.parametrize("codec", [msgspec.json, msgspec.msgpack])
def test_events_come_back_as_they_were_written(codec):
    events = [*EVENTS, Citation("book")]
    read = codec.decode(codec.encode(events), type=list[pipeline.AnyEvent | Citation])
    assert read == events
    assert read[-2].spans == (("content", 0, 1),)


def test_the_tag_is_the_name_of_the_class():
    assert msgspec.json.encode(pipeline.ContentDelta("a")) == b'{"event":"ContentDelta","text":"a"}'


def test_collect_keeps_spans_and_only_a_user_s_own_events():
    message = pipeline.collect([Step((Citation("book"), *EVENTS))])
    assert (message.events, message.spans) == ([Citation("book")], (("content", 0, 1),))


def test_spans_play_no_part_in_comparing_or_showing_a_message():
    message = Message("", "a", [], "stop", [], spans=(("content", 0, 1),))
    assert message == Message("", "a", [], "stop", []) != Message("", "a", [], "stop", [], [Citation("book")])
    assert repr(message) == "Message(reasoning='', content='a', tool_calls=[], finish_reason='stop', notes=[])"


def test_to_dict_is_an_assistant_message():
    message = Message("Hm.", "", [CALL], "tool_calls", [])
    call = {"id": "call_1", "type": "function", "function": {"name": "run", "arguments": CALL.arguments}}
    assert message.to_dict() == {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [call]}
    for_template = message.to_dict(reasoning_field="thinking", parsed_arguments=True)
    assert for_template["thinking"] == "Hm."
    assert for_template["tool_calls"][0]["function"]["arguments"] == {"n": 12345678901234567890123, "s": "é"}
    assert pipeline.parse("Hi.").to_dict() == {"role": "assistant", "content": "Hi."}


def test_call_deltas_has_a_call_that_was_held_as_one_fragment():
    parser = pipeline.Parser(
        tools=[{"name": "f", "input_schema": {}}], start="reasoning", arguments="live", ids=lambda: "a"
    )
    step = parser.finish("stop", 'Hm.\n<tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call>')
    assert step.call_deltas == [pipeline.CallDelta(0, '{"n": 1}', "a", "f", done=True)]
