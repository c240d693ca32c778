"""The encoders' bytes, as the vendors' SDKs read them."""

import json

import anthropic
import httpx2
import openai
import pytest

import pipeline
from pipeline import ContentDelta, Finished, Heartbeat, Step, wire
from pipeline.testing import random_cut, run_inline

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("save", "now")]
SAVE = '<tool_call>\n<function=save>\n<parameter=text>\na "b"\n\u2028é\n</parameter>\n</function>\n</tool_call>'
NOW = "<tool_call>\n<function=now>\n</function>\n</tool_call>"
TEXT = f"Hm\x85.\n</think>\n\nFirst.{SAVE}Then.{NOW}"
CALLS = [("save", {"text": 'a "b"\n\u2028é'}), ("now", {})]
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


def test_a_live_call_that_broke_is_an_error_for_the_sdk_that_would_complete_it():
    steps = steps_of("</think>" + SAVE[:50], arguments="live")
    with pytest.raises(anthropic.APIError, match="broke off"):
        read_message(encoded(wire.MessageEncoder("m"), steps))


@pytest.mark.parametrize(
    ("kind", "read", "error"),
    [(wire.ChatEncoder, read_chat, openai.APIError), (wire.MessageEncoder, read_message, anthropic.APIError)],
)
def test_a_stream_that_fails_or_never_finishes_raises_in_the_sdk(kind, read, error):
    with pytest.raises(error, match="before it was finished"):
        read(encoded(kind("m"), steps_of(TEXT)[:-1]))
    with pytest.raises(error, match="out of memory"):
        read(kind("m").error("out of memory"))


@pytest.mark.parametrize(("kind", "ping"), [(wire.ChatEncoder, b": keep-alive"), (wire.MessageEncoder, b"event: ping")])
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
