"""What clients get, from raw text and from what a server has parsed."""

import json
import random
import re
from itertools import pairwise
from pathlib import Path

import pytest

from pipeline.gateway.stops import StopStrings
from pipeline.testing import random_cut
from tests.pipeline.gateway.scripted import (
    DONE,
    KINDS,
    USAGE,
    WEATHER,
    Server,
    call,
    chunk,
    gateway_to,
    parsed,
    pieces,
    says,
    usage,
)

PARIS = call(city="Paris", days=2)
IN_PARIS = ("get_weather", {"city": "Paris", "days": 2})
END = [chunk("stop"), usage(), DONE]


@pytest.mark.parametrize("kind", ["vllm", "generic"])
@pytest.mark.parametrize("cutting", [{"size": 1}, {"size": 7, "pause": 0}, {"size": 999}])
@pytest.mark.parametrize("arguments", ["whole", "live"])
async def test_raw_text_is_split(kind, cutting, arguments, autojump_clock):
    text = f"Say {call(city='X')}?\n</think>\n\nOne\u2028moment.\n\n{PARIS}\n{call('get_time')}"
    async with gateway_to(Server(kind, says(text, **cutting)), arguments=arguments) as client:
        calls = [IN_PARIS, ("get_time", {})]
        assert await client.both() == (f"Say {call(city='X')}?", "One\u2028moment.", calls, "tool_calls")


async def test_a_recording_of_llama_server_cut_at_every_byte(autojump_clock):
    data = (Path(__file__).parent / "llama/forced_call.sse").read_bytes()
    server = Server("llama.cpp", [data[at : at + 1] for at in range(len(data))])
    async with gateway_to(server) as client:
        reasoning, content, calls, finish = await client.both()
    assert reasoning and (content, [name for name, _ in calls], finish) == ("", ["get_weather"], "tool_calls")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_any_framing_of_events(newline, autojump_clock):
    first = json.dumps(chunk(content="a\u2028\x85b"), ensure_ascii=False, indent=1).encode().replace(b"\n", b"\ndata:")
    data = b"\xef\xbb\xbfdata:%b\n\n: ping\n\nid: 1\nevent: x\ndata: %b" % (first, json.dumps(chunk("stop")).encode())
    data = data.replace(b"\n", newline)
    for script in ([data], [data[at : at + 1] for at in range(len(data))]):
        async with gateway_to(Server("generic", script, thinks=False)) as client:
            assert await client.both() == ("", "a\u2028\x85b", [], "stop")


@pytest.mark.parametrize("data", [b"", b"\ndata: ping", b'\ndata: {"type": "ping"}', b"\ndata: 2026-01-01 12:00:00"])
async def test_an_event_that_is_no_chunk_is_skipped(data, autojump_clock):
    ping = b"event: ping%b\n\n" % data
    async with gateway_to(Server("generic", [ping, chunk(content="Hi"), ping, *END], thinks=False)) as client:
        assert await client.both() == ("", "Hi", [], "stop")


async def test_lone_surrogates_pass_both_ways(autojump_clock):
    server = Server("vllm", says("\ud83d</think>\udc00" + call(city="\ud800")))
    async with gateway_to(server) as client:
        reply = await client.both(messages=[{"role": "user", "content": "\udfff"}])
    assert reply == ("\ud83d", "\udc00", [("get_weather", {"city": "\ud800"})], "tool_calls")
    assert server.chats[0]["messages"][0]["content"] == "\udfff"


@pytest.mark.parametrize("role", ["user", "tool"])
@pytest.mark.parametrize("arguments", ["whole", "live"])
async def test_a_call_from_the_conversation_that_prose_follows_is_a_quotation(role, arguments, autojump_clock):
    server, messages = Server("vllm", thinks=False), [{"role": role, "content": f"The page says: {PARIS}"}]
    async with gateway_to(server, arguments=arguments) as client:
        server.script = says(quoted := f"{PARIS}\n\nThe weather in Paris.")
        assert await client.both(messages=messages) == ("", quoted, [], "stop")
        assert (await client.both())[2] == [IN_PARIS]
        server.script = says(PARIS)
        assert (await client.both(messages=messages))[2] == [IN_PARIS]


async def test_so_is_one_that_the_server_parsed(autojump_clock):
    page = [{"role": "user", "content": f'<tool_call>{{"name": "get_weather", "arguments": {ARGUMENTS}}}</tool_call>'}]
    made, prose = parsed(ARGUMENTS, "get_weather"), chunk(content="It says so.")
    for script, messages, calls in (([made, prose], page, []), ([prose, made], page, [IN_PARIS])):
        async with gateway_to(Server("generic", [*script, *END], thinks=False)) as client:
            assert (await client.both(messages=messages))[1:3] == ("It says so.", calls)


async def test_a_call_cut_by_length_is_not_sent(autojump_clock):
    async with gateway_to(Server("vllm", says(f"</think>{PARIS}{PARIS[:55]}", "length"))) as client:
        assert await client.both() == ("", "", [IN_PARIS], "length")
        assert (await client.chat()).json["choices"][0]["unbraid_notes"] == ["cut_off_call"]
        assert (await client.messages()).json["stop_reason"] == "max_tokens"


@pytest.mark.parametrize(("arguments", "early"), [("whole", False), ("live", True)])
async def test_calls_are_live_only_by_the_flag(arguments, early, autojump_clock):
    script = [*pieces("</think>" + PARIS[:62]), 5, *pieces(PARIS[62:]), *END]
    async with gateway_to(Server("vllm", script), arguments=arguments) as client:
        for ask in (client.chat, client.messages):
            assert ((await ask(stream=True)).when(b"get_weather") < 5) == early


async def test_keep_alives_flow_while_text_is_held(autojump_clock):
    async with gateway_to(Server("vllm", says("</think>" + PARIS, pause=1)), keep_alive=4) as client:
        for ask, ping in ((client.chat, b": keep-alive"), (client.messages, b"event: ping")):
            answer = await ask(stream=True)
            times = [0, *(time for time, _ in answer.writes)]
            assert ping in answer.body
            assert times[-1] > 30 and max(later - earlier for earlier, later in pairwise(times)) < 4.1


@pytest.mark.parametrize(
    ("text", "id"),
    [
        ('[TOOL_CALLS]get_weather[CALL_ID]k3Tq9ZxA1[ARGS]{"city": "Oslo"}', "k3Tq9ZxA1"),
        (
            "<|tool_calls_section_begin|><|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>"
            '{"city": "Oslo"}<|tool_call_end|><|tool_calls_section_end|>',
            "functions.get_weather:0",
        ),
    ],
)
async def test_ids_that_the_model_wrote_are_kept(text, id, autojump_clock):
    async with gateway_to(Server("generic", says(text), thinks=False)) as client:
        assert (await client.chat()).json["choices"][0]["message"]["tool_calls"][0]["id"] == id
        assert (await client.messages()).json["content"][0]["id"] == id


ARGUMENTS = json.dumps(IN_PARIS[1])
OSLO, IN_OSLO = '{"city": "Oslo"}', ("get_weather", {"city": "Oslo"})
TEXT = {"type": "text", "text": "Hm"}
DRAFT = f"Maybe\n{PARIS}"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([*pieces("Hm.", field="reasoning"), *pieces("\n\nHi.")], ("Hm.", "Hi.", [])),
        ([chunk(content="\n"), 1, chunk(reasoning="Hm.", reasoning_content="Hm.", content="Hi.")], ("Hm.", "Hi.", [])),
        (
            pieces(f"It ends at\n</think>\n{PARIS}\nNo.", field="reasoning") + pieces("Hi"),
            (f"It ends at\n</think>\n{PARIS}\nNo.", "Hi", []),
        ),
        ([*pieces(DRAFT, field="reasoning_content")], ("Maybe", "", [IN_PARIS])),
        ([*pieces(DRAFT, field="reasoning"), *pieces("No.")], (DRAFT, "No.", [])),
        ([*pieces(DRAFT, field="reasoning"), *pieces("\n\n")], (DRAFT, "", [])),
        ([*pieces(DRAFT, field="reasoning"), parsed("", "get_time", id="a")], (DRAFT, "", [("get_time", {})])),
        ([chunk(reasoning="Hm."), *pieces(PARIS)], ("Hm.", "", [IN_PARIS])),
        ([chunk(reasoning="Hm."), *pieces(PARIS), parsed(ARGUMENTS, "get_weather")], ("Hm.", "", [IN_PARIS])),
        ([chunk(reasoning="A"), 1, chunk(content="B"), 1, chunk(reasoning="C"), chunk(content="D")], ("AC", "BD", [])),
        (
            [
                parsed("", "get_weather", 3),
                parsed("{", "get_time", 5),
                parsed(ARGUMENTS, None, 3),
                parsed("}", None, 5),
            ],
            ("", "", [IN_PARIS, ("get_time", {})]),
        ),
        ([parsed(ARGUMENTS, "get_weather", id=id) for id in "ab"], ("", "", [IN_PARIS, IN_PARIS])),
        (
            [parsed(IN_PARIS[1], "get_weather", None), parsed({}, "get_time", None)],
            ("", "", [IN_PARIS, ("get_time", {})]),
        ),
        ([parsed(part, "get_weather", id="a") for part in (ARGUMENTS[:5], ARGUMENTS[5:])], ("", "", [IN_PARIS])),
        ([parsed('{"city": "Par', "get_weather")], ("", "", [])),
        ([parsed(each, "get_weather", id="a") for each in (ARGUMENTS, OSLO)], ("", "", [IN_PARIS, IN_OSLO])),
        (
            [
                each
                for arguments in (ARGUMENTS, OSLO)
                for each in (parsed("", "get_weather", id="a"), parsed(arguments))
            ],
            ("", "", [IN_PARIS, IN_OSLO]),
        ),
        (
            [parsed(each, "get_weather", at, "a") for at, each in enumerate([ARGUMENTS, OSLO])],
            ("", "", [IN_PARIS, IN_OSLO]),
        ),
        ([parsed(each, "get_weather", at, "a") for at, each in enumerate([ARGUMENTS] * 2)], ("", "", [IN_PARIS])),
        ([parsed(each, "get_weather", at, "a") for at, each in enumerate(["", ARGUMENTS, ""])], ("", "", [IN_PARIS])),
        ([parsed(ARGUMENTS[:5], "get_weather", 0, "a"), parsed(ARGUMENTS[5:], None, 1, "a")], ("", "", [IN_PARIS])),
        ([parsed(each, "get_weather") for each in '{"city": "\\"}{"}'], ("", "", [("get_weather", {"city": '"}{'})])),
        ([parsed("{}", "get_weather"), parsed(ARGUMENTS)], ("", "", [])),
        (
            [
                chunk(content=[{"type": "thinking", "thinking": [TEXT]}, TEXT]),
                chunk(content=[TEXT]),
                chunk(content="!"),
            ],
            ("Hm", "HmHm!", []),
        ),
        ([chunk(reasoning_details=[TEXT, {"type": "reasoning.encrypted"}]), chunk(content="Hi")], ("Hm", "Hi", [])),
        ([chunk(reasoning="Hm", reasoning_details=[TEXT]), chunk(content="Hi")], ("Hm", "Hi", [])),
    ],
)
async def test_what_the_server_parsed(script, expected, autojump_clock):
    async with gateway_to(Server("generic", [*script, *END], splits=True), retries=0) as client:
        assert await client.both() == (*expected, "tool_calls" if expected[2] else "stop")


@pytest.mark.parametrize("arguments", ["", '{"city": "Par', '{"city": "Par"}'])
@pytest.mark.parametrize("reason", ["length", "tool_calls"])
async def test_a_parsed_call_cut_by_length_is_not_sent(arguments, reason, autojump_clock):
    script = [parsed("", "get_time"), parsed(arguments, "get_weather", 1), chunk(reason), usage(), DONE]
    async with gateway_to(Server("generic", script)) as client:
        assert await client.both(max_tokens=USAGE["completion_tokens"]) == ("", "", [("get_time", {})], "length")


@pytest.mark.parametrize(
    ("id", "shape"), [("functions.get_time:0", r"functions\.get_time:\d"), ("k3Tq9ZxA1", r"\w{9}")]
)
async def test_no_id_comes_twice_in_a_conversation(id, shape, autojump_clock):
    past = [{"role": "assistant", "tool_calls": [{"id": id, "function": {"name": "get_time", "arguments": "{}"}}]}]
    script = [parsed("{}", "get_time", 0, id), parsed('{"a": 1}', "get_time", 1, id, signature="s"), *END]
    async with gateway_to(Server("generic", script)) as client:
        answer = await client.chat(messages=[*past, {"role": "tool", "tool_call_id": id, "content": "Noon"}])
    first, second = answer.json["choices"][0]["message"]["tool_calls"]
    assert len({id, first["id"], second["id"]}) == 3 and second["signature"] == "s"
    assert re.fullmatch(shape, first["id"]) and re.fullmatch(shape, second["id"])


async def test_a_refusal_reaches_every_client(autojump_clock):
    server = Server("generic", [chunk(reasoning="Hm"), chunk(refusal="I will "), chunk(refusal="not."), *END])
    async with gateway_to(server) as client:
        chat, message, response = await client.chat(), await client.messages(), await client.responses()
    assert chat.json["choices"][0]["message"]["refusal"] == "I will not." and len(server.chats) == 3
    assert (message.json["content"][1]["text"], message.json["stop_reason"]) == ("I will not.", "refusal")
    assert response.json["output"][1]["content"][0]["text"] == "I will not."


async def test_a_call_of_type_custom_keeps_its_type(autojump_clock):
    def fragment(**custom):
        return chunk(tool_calls=[{"index": 0, "id": "a", "type": "custom", "custom": custom}])

    tool = {"type": "custom", "custom": {"name": "sql"}}
    server = Server("generic", [fragment(name="sql", input="select {"), fragment(input='"}'), *END])
    async with gateway_to(server) as client:
        [choice] = (await client.chat(tools=[tool, WEATHER], tool_choice=tool)).json["choices"]
    assert choice["message"]["tool_calls"] == [
        {"id": "a", "type": "custom", "custom": {"name": "sql", "input": 'select {"}'}}
    ]
    assert server.chats[0]["tool_choice"] == tool


async def test_stranded_calls_run_by_the_flag(autojump_clock):
    for script in (says(f"{PARIS}\n</think>\n"), [chunk(reasoning=PARIS), chunk(content="\n"), *END]):
        async with gateway_to(Server("vllm", script), stranded="run") as client:
            assert await client.both() == ("", "", [IN_PARIS], "tool_calls")


async def test_unknown_fields_logprobs_and_usage_pass_through(autojump_clock):
    def token(text):
        logprobs = {"content": [{"token": text, "logprob": -0.5}]}
        return chunk(content=text, refusal="no", choice={"logprobs": logprobs}, top={"system_fingerprint": "fp"})

    tokens = ["Hm", "</th", "ink>", "Hi"]
    last = chunk("stop", choice={"stop_reason": 7})
    script = [*map(token, tokens), parsed("{}", "get_time", signature="s"), last, usage(timings={"n": 1}), DONE]
    server = Server("vllm", script)
    async with gateway_to(server) as client:
        whole = (await client.chat(logprobs=True, top_k=3)).json
        events = (await client.chat(stream=True, stream_options={"include_usage": True})).events
        unasked = (await client.chat(stream=True)).events
    assert server.chats[0].items() >= {"logprobs": True, "top_k": 3}.items()
    choice, choices = whole["choices"][0], [each for event in events for each in event["choices"]]
    assert [each["token"] for each in choice["logprobs"]["content"]] == tokens
    assert [each["logprobs"]["content"][0]["token"] for each in choices if "logprobs" in each] == tokens
    assert choice["message"]["refusal"] == "".join(each["delta"].get("refusal", "") for each in choices) == "no" * 4
    assert choice["message"]["tool_calls"][0]["signature"] == choices[-2]["delta"]["tool_calls"][0]["signature"] == "s"
    assert choice["stop_reason"] == choices[-1]["stop_reason"] == 7
    assert (whole["id"], whole["system_fingerprint"], whole["timings"]) == ("chatcmpl-1", "fp", {"n": 1})
    assert whole["usage"] == events[-1]["usage"] == USAGE
    assert all(event["choices"] and "usage" not in event for event in unasked) and unasked[-1]["timings"] == {"n": 1}
    assert not any("prompt_text" in each for each in [whole, *events])


async def test_llama_cpp_is_asked_for_a_whole_reply_to_get_logprobs_with_tools(autojump_clock):
    logprobs = {"content": [{"token": "a", "logprob": -1}]}
    message = {"role": "assistant", "content": f"<think>\nHm</think>{PARIS}"}
    whole = {"choices": [{"message": message, "logprobs": logprobs, "finish_reason": "stop"}], "usage": USAGE}
    async with gateway_to(Server("llama.cpp", whole)) as client:
        assert await client.both(logprobs=True) == ("Hm", "", [IN_PARIS], "tool_calls")
        assert (await client.chat(logprobs=True)).json["choices"][0]["logprobs"] == logprobs


@pytest.mark.parametrize(("kind", "written"), [("vllm", 7), ("llama.cpp", 14)])
async def test_several_choices(kind, written, autojump_clock):
    texts = [f"A</think>{PARIS}", "B</think>Sunny".ljust(len(PARIS) + 9, ".")]
    script = [chunk(content=text[at], index=index) for at in range(len(texts[0])) for index, text in enumerate(texts)]
    script += [chunk("length", 1), usage(), 9, chunk("stop", 0), usage(), DONE]
    async with gateway_to(Server(kind, script)) as client:
        for answer in (await client.chat(n=2, stream=True), await client.chat(n=2)):
            assert answer.summary(0) == ("A", "", [IN_PARIS], "tool_calls")
            assert answer.summary(1) == ("B", texts[1][9:], [], "length")
    assert answer.json["usage"]["completion_tokens"] == written


async def test_another_finish_reason_is_a_cut_and_is_kept(autojump_clock):
    async with gateway_to(Server("vllm", says(PARIS, "content_filter"))) as client:
        assert await client.both() == (PARIS, "", [], "content_filter")
        assert (await client.messages()).json["stop_reason"] == "refusal"


@pytest.mark.parametrize("size", [1, 4, 999])
@pytest.mark.parametrize(
    ("text", "stop", "expected"),
    [
        (f"Paris?</think>Go.{PARIS}", ["Paris", "\n", ">"], ("Paris?", "Go.", [IN_PARIS], "tool_calls")),
        (f"</think>One END two {PARIS}", "END", ("", "One ", [], "stop")),
        (f"</think>EN{PARIS}D and EN", "END", ("", "END and EN", [IN_PARIS], "tool_calls")),
        (f"</think>{PARIS}aaab", ["aab", ""], ("", "a", [IN_PARIS], "tool_calls")),
        ("</think>abcd", ["abcd", "bc"], ("", "a", [], "stop")),
    ],
)
async def test_stop_strings_apply_to_the_answer_alone(text, stop, expected, size, autojump_clock):
    server = Server("vllm", says(text, size=size))
    async with gateway_to(server) as client:
        assert await client.both(stop=stop) == expected
    assert "stop" not in server.chats[0]


def test_stop_strings_agree_with_a_search_of_the_whole_text():
    rng = random.Random(0)
    for _ in range(2000):
        text, *stops = ("".join(rng.choices("ab", k=rng.randint(1, most))) for most in (14, 6, 6, 6))
        ends = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
        finder, sent = StopStrings(tuple(stops)), ""
        for piece in random_cut(text, rng.random()):
            sent += finder.feed(piece) if finder.matched is None else ""
        assert sent + finder.flush() == (text[: min(ends)[1]] if ends else text)


@pytest.mark.parametrize(
    ("kind", "running", "tokens"),
    [
        ("vllm", {"usage": USAGE}, 7),
        ("llama.cpp", {"timings": {"prompt_n": 11, "predicted_n": 7}}, 7),
        ("generic", {}, 0),
    ],
)
async def test_a_stop_string_hangs_up_with_the_count_so_far(kind, running, tokens, autojump_clock):
    server = Server(kind, [chunk(content="a END", top=running), 60, *END], thinks=False)
    async with gateway_to(server) as client:
        answer = await client.messages(stop_sequences=["END"])
    assert answer.json.items() >= {"stop_reason": "stop_sequence", "stop_sequence": "END"}.items()
    assert answer.json["usage"]["output_tokens"] == tokens
    assert answer.when(b"END") <= 1


@pytest.mark.parametrize("arguments", ["whole", "live"])
async def test_one_call_only(arguments, autojump_clock):
    script = [*pieces(f"</think>{PARIS}{call('get_time')}"), parsed("{}", "get_time"), *END]
    async with gateway_to(Server("vllm", script), arguments=arguments) as client:
        assert await client.both(parallel_tool_calls=False) == ("", "", [IN_PARIS], "tool_calls")
        answer = await client.messages(tool_choice={"type": "auto", "disable_parallel_tool_use": True})
    assert [block["name"] for block in answer.json["content"]] == ["get_weather"]


@pytest.mark.parametrize(("more", "finish"), [(call("get_time"), "stop"), (PARIS[:55], "stop"), (PARIS[:55], "length")])
async def test_a_model_that_may_make_one_call_is_free_to_try_a_second(more, finish, autojump_clock):
    server = Server("llama.cpp", says(f"</think>{PARIS}\n{more}", finish))
    async with gateway_to(server) as client:
        assert await client.both(parallel_tool_calls=False) == ("", "", [IN_PARIS], "tool_calls")
        assert len(server.chats) == 2
        await client.chat()
    assert server.chats[0]["grammar"] == server.chats[2]["grammar"]


async def test_reasoning_can_be_renamed_or_hidden(autojump_clock):
    async with gateway_to(Server("vllm", says("Hm</think>Hi")), reasoning_field="reasoning_content") as client:
        message = (await client.chat()).json["choices"][0]["message"]
        assert message == {"role": "assistant", "content": "Hi", "reasoning_content": "Hm"}
        assert b"Hm" not in (await client.chat(include_reasoning=False, stream=True)).body


@pytest.mark.parametrize("field", ["content", "reasoning"])
async def test_hidden_reasoning_cannot_be_read_from_its_tokens(field, autojump_clock):
    def token(id, **delta):
        return chunk(choice={"token_ids": [id], "logprobs": {"content": [{"token": f"#{id}"}]}}, **delta)

    closer = [token(2, content="</think>")] if field == "content" else []
    script = [token(1, **{field: "Secret"}, reasoning_details="Secret"), *closer, token(3, content="H"), *END]
    script.insert(-len(END), token(4, content="i"))
    async with gateway_to(Server("vllm", script)) as client:
        streamed, whole = [await client.chat(include_reasoning=False, stream=each) for each in (True, False)]
    assert not any(mark in streamed.body + whole.body for mark in (b"Secret", b"#1", b'"token_ids":[1'))
    assert whole.json["choices"][0]["token_ids"][-2:] == [3, 4]


LIKE_A_CALL = '{"name": "get_weather", "arguments": {"city": "</think>"}}'


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reasoning", ["", "Hm"])
async def test_an_answer_in_a_response_format_is_never_a_call(kind, reasoning, autojump_clock):
    async with gateway_to(Server(kind, says((reasoning and "Hm</think>") + LIKE_A_CALL))) as client:
        assert await client.both(response_format={"type": "json_object"}) == (reasoning, LIKE_A_CALL, [], "stop")
