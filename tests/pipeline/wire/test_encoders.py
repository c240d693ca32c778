"""The encoders' bytes, as the vendors' SDKs read them."""

import json

import anthropic
import httpx2
import openai
import pydantic
import pytest

import pipeline
from pipeline import CallAborted, CallDelta, ContentDelta, Finished, Heartbeat, Step, ToolCall, wire
from pipeline.testing import random_cut, run_inline

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("save", "now")]
SAVE = '<tool_call>\n<function=save>\n<parameter=text>\na "b"\n\u2028é\n</parameter>\n</function>\n</tool_call>'
NOW = "<tool_call>\n<function=now>\n</function>\n</tool_call>"
TEXT = f"Hm\x85.\n</think>\n\nFirst.{SAVE}Then.{NOW}"
CALLS = [("save", {"text": 'a "b"\n\u2028é'}), ("now", {})]
STREAM_EVENTS = pydantic.TypeAdapter(list[openai.types.responses.ResponseStreamEvent])
REQUEST = {"model": "m", "messages": [], "max_tokens": 9}


def steps_of(text, seed=0, **options):
    return run_inline(random_cut(text, seed), tools=TOOLS, start="reasoning", **options)


def sdk(kind, data):
    response = httpx2.Response(200, content=data, headers={"content-type": "text/event-stream"})
    return kind(api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(lambda _: response)))


def read_chat(data):
    with sdk(openai.OpenAI, data).chat.completions.stream(**REQUEST) as events:
        return events.get_final_completion()


def read_message(data):
    with sdk(anthropic.Anthropic, data).messages.stream(**REQUEST) as events:
        return events.get_final_message()


def read_response(data):
    with sdk(openai.OpenAI, data).responses.stream(model="m", input="") as events:
        return events.get_final_response()


def encoded(encoder, steps, *usage):
    return encoder.keep_alive() + b"".join(map(encoder.encode, steps)) + encoder.end(*usage)


def payloads(data):
    return [json.loads(line[6:]) for line in data.decode().splitlines() if line.startswith("data: {")]


@pytest.mark.parametrize("arguments", ["whole", "live"])
@pytest.mark.parametrize("seed", range(3))
def test_a_chat_stream_and_a_completion_agree(arguments, seed):
    steps, usage = steps_of(TEXT, seed, arguments=arguments), {"prompt_tokens": 1, "completion_tokens": 2}
    usage["total_tokens"] = 3
    whole = openai.types.chat.ChatCompletion.model_validate(wire.completion(steps, model="m", usage=usage))
    for reply in (whole, read_chat(encoded(wire.ChatEncoder("m"), steps, usage))):
        message = reply.choices[0].message
        assert (message.role, message.reasoning, message.content) == ("assistant", "Hm\x85.", "First.Then.")
        assert [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls] == CALLS
        assert [call.id for call in message.tool_calls] == ["call_0", "call_1"]
        assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("tool_calls", 3)


@pytest.mark.parametrize("arguments", ["whole", "live"])
@pytest.mark.parametrize("seed", range(3))
def test_a_message_stream_and_a_message_agree(arguments, seed):
    steps, usage = steps_of(TEXT, seed, arguments=arguments), {"input_tokens": 1, "output_tokens": 2}
    whole = anthropic.types.Message.model_validate(wire.message(steps, model="m", usage=usage))
    for reply in (whole, read_message(encoded(wire.MessageEncoder("m"), steps, usage))):
        thinking, first, save, then, now = reply.content
        assert (thinking.thinking, first.text, then.text) == ("Hm\x85.", "First.", "Then.")
        assert [(block.name, block.input) for block in (save, now)] == CALLS
        assert (reply.stop_reason, reply.usage.input_tokens, reply.usage.output_tokens) == ("tool_use", 1, 2)


@pytest.mark.parametrize("arguments", ["whole", "live"])
@pytest.mark.parametrize("seed", range(3))
def test_a_response_stream_and_a_response_agree(arguments, seed):
    steps = steps_of(TEXT, seed, arguments=arguments)
    whole = openai.types.responses.Response.model_validate(wire.response(steps, model="m"))
    for reply in (whole, read_response(encoded(wire.ResponseEncoder("m"), steps))):
        reasoning, first, save, then, now = reply.output
        assert [item.content[0].text for item in (reasoning, first, then)] == ["Hm\x85.", "First.", "Then."]
        assert [(item.name, json.loads(item.arguments)) for item in (save, now)] == CALLS
        assert (reply.status, save.call_id, now.call_id) == ("completed", "call_0", "call_1")


@pytest.mark.parametrize("arguments", ["whole", "live"])
def test_calls_go_back_to_custom_tools_and_into_namespaces(arguments):
    clock = {"type": "namespace", "name": "clock", "description": "", "tools": [{"type": "function", "name": "now"}]}
    tools = [{"type": "custom", "name": "save"}, clock, {"type": "web_search"}]
    text = TEXT.replace("=now", "=clock__now").replace("=text", "=input")
    steps = run_inline(random_cut(text, 0), tools=tools, start="reasoning", arguments=arguments)
    events = payloads(encoded(wire.ResponseEncoder("m", tools=tools), steps))
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == events[-1]["response"]["output"]
    for _, _, save, _, now in (done, wire.response(steps, model="m", tools=tools)["output"]):
        assert (save["type"], save["name"], save["input"]) == ("custom_tool_call", "save", CALLS[0][1]["text"])
        assert (now["type"], now["namespace"], now["name"], now["arguments"]) == ("function_call", "clock", "now", "{}")
    sent = [event["delta"] for event in events if event["type"] == "response.custom_tool_call_input.delta"]
    assert "".join(sent) == CALLS[0][1]["text"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    STREAM_EVENTS.validate_python(events)


@pytest.mark.parametrize(
    ("arguments", "text"), [('{"patch": "a"}', "a"), ('{"a": "1", "b": "2"}', '{"a": "1", "b": "2"}')]
)
def test_a_custom_tool_loses_nothing_when_the_model_names_its_input_otherwise(arguments, text):
    steps = [Step((ToolCall(0, "a", "save", arguments), Finished("tool_calls")))]
    assert wire.response(steps, model="m", tools=[{"type": "custom", "name": "save"}])["output"][0]["input"] == text


def summaries(steps):
    """The names of the calls, and whether the reply says that it made some, as each SDK reads each kind of reply."""
    for choice in (
        read_chat(encoded(wire.ChatEncoder("m"), steps)).choices[0],
        openai.types.chat.ChatCompletion.model_validate(wire.completion(steps, model="m")).choices[0],
    ):
        yield [call.function.name for call in choice.message.tool_calls or ()], choice.finish_reason == "tool_calls"
    for reply in (
        read_message(encoded(wire.MessageEncoder("m"), steps)),
        anthropic.types.Message.model_validate(wire.message(steps, model="m")),
    ):
        yield [block.name for block in reply.content if block.type == "tool_use"], reply.stop_reason == "tool_use"
    calls = [
        item.name for item in read_response(encoded(wire.ResponseEncoder("m"), steps)).output if hasattr(item, "name")
    ]
    yield calls, bool(calls)


@pytest.mark.parametrize("arguments", ["whole", "live"])
@pytest.mark.parametrize(("removed", "left"), [({0}, ["now"]), ({0, 1}, [])])
def test_calls_that_were_removed_leave_no_gap_and_no_false_finish_reason(arguments, removed, left):
    events = [event for step in steps_of(TEXT, arguments=arguments) for event in step.events]
    steps = [Step((event,)) for event in events if getattr(event, "index", None) not in removed]
    assert list(summaries(steps)) == [(left, bool(left))] * 5


def test_calls_that_were_added_get_their_own_index_and_the_finish_reason():
    steps = [Step((ToolCall(7, "a", "save", "{}"), ToolCall(7, "b", "now", "{}"), Finished("stop")))]
    assert list(summaries(steps)) == [(["save", "now"], True)] * 5


def test_a_live_call_without_its_beginning_is_not_sent():
    assert list(summaries([Step((CallDelta(0, "}", done=True), Finished("tool_calls")))])) == [([], False)] * 5


def test_text_that_comes_during_a_live_call_waits_for_it():
    events = (CallDelta(0, '{"a":', "a", "save"), ContentDelta("Hi"), CallDelta(0, "1}", done=True), Finished("stop"))
    call, text = read_message(encoded(wire.MessageEncoder("m"), [Step(events)])).content
    assert (call.input, text.text) == ({"a": 1}, "Hi")
    call, text = read_response(encoded(wire.ResponseEncoder("m"), [Step(events)])).output
    assert (call.arguments, text.content[0].text) == ('{"a":1}', "Hi")


def live(index, name="save"):
    return CallDelta(index, "{", f"id{index}", name), CallDelta(index, f'"a": {index}')


def done(*indexes):
    return [CallDelta(index, "}", done=True) for index in indexes]


def again(index):
    return ToolCall(index + 9, "other", "save", f'{{"a": {index}, "b": 2}}')


@pytest.mark.parametrize(
    ("events", "made"),
    [
        ([*live(0), *live(1), *live(2), *done(0, 1, 2)], [{"a": 0}, {"a": 1}, {"a": 2}]),
        ([*live(0), *live(1), *done(1, 0)], [{"a": 0}, {"a": 1}]),
        ([*live(0), live(1)[0], *done(0), live(1)[1], ContentDelta("Hi"), *done(1)], [{"a": 0}, {"a": 1}]),
        ([*live(0), CallAborted(0), ContentDelta("Hi"), again(0)], [{"a": 0, "b": 2}]),
        ([*live(0), *live(1), CallAborted(1), *done(0), again(1)], [{"a": 0}, {"a": 1, "b": 2}]),
        ([*live(0), *live(1), *map(CallAborted, (0, 1)), again(0), again(1)], [{"a": 0, "b": 2}, {"a": 1, "b": 2}]),
        ([*live(0), *live(1), *map(CallAborted, (1, 0)), again(0), again(1)], [{"a": 0, "b": 2}, {"a": 1, "b": 2}]),
    ],
)
def test_live_calls_that_overlap_or_are_sent_again(events, made):
    steps = [Step((event,)) for event in (*events, Finished("tool_calls"))]
    chat = read_chat(encoded(wire.ChatEncoder("m"), steps)).choices[0].message.tool_calls
    assert [json.loads(call.function.arguments) for call in chat] == made
    deltas = [chunk["choices"][0]["delta"] for chunk in payloads(encoded(wire.ChatEncoder("m"), steps))]
    assert (indexes := [call["index"] for delta in deltas for call in delta.get("tool_calls", ())]) == sorted(indexes)
    data = encoded(wire.MessageEncoder("m"), steps)
    assert [block.input for block in read_message(data).content if block.type == "tool_use"] == made
    edges = [event["type"] for event in payloads(data) if event["type"].startswith("content_block_st")]
    assert edges == ["content_block_start", "content_block_stop"] * (len(edges) // 2)
    items = read_response(encoded(wire.ResponseEncoder("m"), steps)).output
    assert [json.loads(item.arguments) for item in items if item.type == "function_call"] == made


def test_a_call_that_broke_while_it_waited_was_never_sent():
    steps = [Step((*live(0), *live(1), CallAborted(1), ToolCall(2, "c", "now", "{}"), *done(0), Finished("stop")))]
    assert [block.name for block in read_message(encoded(wire.MessageEncoder("m"), steps)).content] == ["save", "now"]


def test_a_call_that_is_sent_again_otherwise_is_an_error():
    steps = [Step((*live(0), *live(1), *map(CallAborted, (0, 1)), again(5), again(1), Finished("stop")))]
    data = encoded(wire.MessageEncoder("m"), steps)
    assert b"broke off" in data and b"content_block_stop" not in data and data.count(b"tool_use") == 1


def test_whole_replies_from_a_parsed_message():
    parsed = pipeline.parse(TEXT, tools=TOOLS)
    kinds = [block["type"] for block in wire.message(parsed, model="m")["content"]]
    assert kinds == ["thinking", "text", "tool_use", "tool_use"]
    choices = wire.completion(parsed, pipeline.parse(""), model="m", reasoning_field="reasoning_content")["choices"]
    assert choices[0]["message"]["reasoning_content"] == "Hm\x85."
    assert (choices[1]["index"], choices[1]["message"]) == (1, {"role": "assistant", "content": None})


def test_an_empty_reply():
    assert read_chat(encoded(wire.ChatEncoder("m"), steps_of(""))).choices[0].finish_reason == "stop"
    assert read_message(encoded(wire.MessageEncoder("m"), steps_of(""))).content == []
    assert read_response(encoded(wire.ResponseEncoder("m"), steps_of(""))).output == []


def test_each_choice_gets_its_role_once():
    encoder, word, end = wire.ChatEncoder("m"), Step((ContentDelta("a"),)), Step((Finished("stop"),))
    data = b"".join(encoder.encode(step, index) for step in (word, word, end) for index in (0, 1)) + encoder.end()
    assert [(each.message.role, each.message.content) for each in read_chat(data).choices] == [("assistant", "aa")] * 2


def test_a_live_call_that_was_cut_is_never_closed():
    steps = steps_of("</think>" + SAVE[:50], arguments="live", finish="length")
    choices = [chunk["choices"][0] for chunk in payloads(encoded(wire.ChatEncoder("m"), steps))]
    sent = [call["function"]["arguments"] for each in choices for call in each["delta"].get("tool_calls", ())]
    assert sent[0].startswith("{") and "}" not in "".join(sent) and choices[-1]["finish_reason"] == "length"
    data = encoded(wire.MessageEncoder("m"), steps)
    assert b"content_block_stop" not in data and read_message(data).stop_reason == "max_tokens"
    assert wire.message(steps, model="m")["content"] == []
    data = encoded(wire.ResponseEncoder("m"), steps)
    for reply in (payloads(data)[-1]["response"], wire.response(steps, model="m")):
        assert (reply["output"], reply["incomplete_details"]) == ([], {"reason": "max_output_tokens"})
    assert b".done" not in data and payloads(data)[-1]["type"] == "response.incomplete"


def test_a_live_call_that_broke_is_an_error_for_the_sdk_that_would_complete_it():
    steps = steps_of("</think>" + SAVE[:50], arguments="live")
    with pytest.raises(anthropic.APIError, match="broke off"):
        read_message(encoded(wire.MessageEncoder("m"), steps))
    with pytest.raises(openai.APIError, match="broke off"):
        read_response(encoded(wire.ResponseEncoder("m"), steps))


@pytest.mark.parametrize(
    ("kind", "read", "error"),
    [
        (wire.ChatEncoder, read_chat, openai.APIError),
        (wire.MessageEncoder, read_message, anthropic.APIError),
        (wire.ResponseEncoder, read_response, openai.APIError),
    ],
)
def test_a_stream_that_fails_or_never_finishes_raises_in_the_sdk(kind, read, error):
    with pytest.raises(error, match="before it was finished"):
        read(encoded(kind("m"), steps_of(TEXT)[:-1]))
    with pytest.raises(error, match="out of memory"):
        read(kind("m").error("out of memory"))


@pytest.mark.parametrize(
    ("kind", "ping"),
    [
        (wire.ChatEncoder, b": keep-alive"),
        (wire.MessageEncoder, b"event: ping"),
        (wire.ResponseEncoder, b"event: response.in_progress"),
    ],
)
def test_only_a_heartbeat_is_sent_while_text_is_held(kind, ping):
    assert kind("m").encode(Step()) == b""
    assert ping in kind("m").encode(Step((Heartbeat(),)))


@pytest.mark.parametrize(
    "text", ["\n\ndata: [DONE]\n\n", "\r\x00\x1b\x1c", "\x85\u2028\u2029", "\ud83d é\u2028", "%b %d"]
)
def test_any_text_stays_inside_its_event(text):
    step = Step((ContentDelta(text),))
    chunk = payloads(wire.ChatEncoder(text).encode(step))[-1]
    assert chunk["choices"][0]["delta"]["content"] == chunk["model"] == text
    assert payloads(wire.MessageEncoder(text).encode(step))[-1]["delta"]["text"] == text
    assert payloads(wire.ResponseEncoder(text).encode(step))[-1]["delta"] == text
