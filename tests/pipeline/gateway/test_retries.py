"""A turn in which a call has failed is asked for again. It is never made up, half run, or silently empty."""

import pytest

from tests.pipeline.gateway.scripted import DONE, KINDS, Refusal, Server, call, chunk, gateway_to, says, usage

PARIS = call(city="Paris")
IN_PARIS = [("get_weather", {"city": "Paris"})]
BROKEN = '<tool_call>{"name": "get_weather", "arguments": {"city": "Pa"ris"}}</tool_call>'
TIME = call("get_time")
TWICE = PARIS.replace("</function>", "<parameter=city>\nRome\n</parameter>\n</function>")
AS_JSON = {"type": "json_object"}
UNREADABLE = chunk(tool_calls=[{"index": 0, "function": {"name": "get_weather", "arguments": '{"city": "Pa'}}])


def in_turn(kind, *scripts, **how):
    replies = iter(scripts)
    return Server(kind, lambda body: next(replies), parses_calls=True, **how)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "first",
    [
        says(f"Hm</think>{BROKEN}"),
        says(f"Hm</think>{PARIS[:45]}"),
        says(f"Hm\n{PARIS}\n</think>\n"),
        [chunk(reasoning="Hm"), UNREADABLE, chunk("tool_calls"), usage(), DONE],
    ],
)
async def test_a_lost_turn_is_asked_for_again_under_a_grammar(first, stream, autojump_clock):
    second = [each | {"id": "other"} if isinstance(each, dict) else each for each in says(f"Again</think>{PARIS}")]
    server = in_turn("vllm", first, second)
    async with gateway_to(server) as client:
        answer = await client.chat(stream=stream, stream_options={"include_usage": True})
    reasoning, *rest = answer.summary()
    assert reasoning.startswith("Hm") and reasoning.endswith("\n\nAgain") and rest == ["", IN_PARIS, "tool_calls"]
    assert ["structured_outputs" in body for body in server.chats] == [False, True]
    parts = answer.events if stream else [answer.json]
    assert parts[-1]["usage"] == {"prompt_tokens": 22, "completion_tokens": 14, "total_tokens": 36}
    assert {part["id"] for part in parts} == {"chatcmpl-1"} and b'"retried"' in answer.body


def forced_to(body):
    """The tools of the JSON schema with which Ollama is forced."""
    calls = body["response_format"]["json_schema"]["schema"]["anyOf"] if "response_format" in body else []
    return [each["properties"]["name"]["const"] for each in calls]


@pytest.mark.parametrize(
    ("first", "tools"),
    [
        (says(BROKEN), ["get_weather"]),
        (says(f"{BROKEN}\nPlease wait."), ["get_weather"]),
        (says(TWICE), ["get_weather"]),
        (
            says('<tool_call>{"name": "get_weather", "arguments": {"city": "a\\": ...}" 1}}</tool_call>'),
            ["get_weather"],
        ),
        ([UNREADABLE, chunk("tool_calls"), DONE], ["get_weather"]),
        (says(BROKEN.replace("get_weather", "refund")), []),
        (says(BROKEN.replace('"name"', '"na')), []),
        (says(f"{call('get_time')}\n{BROKEN}"), []),
        ([chunk("tool_calls"), usage(), DONE], []),
        ([chunk("stop", content=""), usage() | {"usage": {"completion_tokens": 30}}, DONE], []),
        ([chunk("stop", reasoning="Hm"), DONE], []),
        (Refusal(500, {"error": {"message": "error parsing tool call: raw='{'"}}), []),
        ([chunk(reasoning="Hm"), chunk(content="")], []),
    ],
)
async def test_only_the_failed_calls_own_tool_is_forced(first, tools, autojump_clock):
    server = in_turn("ollama", first, says(PARIS), thinks=False)
    async with gateway_to(server) as client:
        assert (await client.chat()).summary()[2] == IN_PARIS
    assert list(map(forced_to, server.chats)) == [[], tools]


async def test_what_ollama_swallowed_is_asked_for_as_raw_text(autojump_clock):
    class Generating(Server):
        def answer(self, path, headers, body):
            if path != "/api/generate":
                return super().answer(path, headers, body)
            assert body["raw"] and "Hi" in body["prompt"] and body["options"]["num_predict"] == 99
            return {"response": PARIS, "done_reason": "stop", "prompt_eval_count": 11, "eval_count": 30}

    nothing = [chunk("stop", content=""), usage() | {"usage": {"completion_tokens": 30}}, DONE]
    async with gateway_to(Generating("ollama", nothing, thinks=False)) as client:
        reply = (await client.messages()).json
    assert (reply["content"][0]["input"], reply["usage"]["output_tokens"]) == ({"city": "Paris"}, 60)


async def test_an_error_of_ollamas_parser_stands_if_it_is_not_asked_again_or_never_answers(autojump_clock):
    error = Refusal(500, {"error": {"message": "XML syntax error on line 5"}})
    server = in_turn("ollama", error, [9999], error, thinks=False)
    async with gateway_to(server) as client, gateway_to(server, retries=0) as once:
        answers = await client.chat(), await once.chat()
    assert all(each.error["code"] == "unreadable_call" and "line 5" in each.error["message"] for each in answers)
    assert answers[0].when(b"error") == 30


async def test_a_forced_retry_that_calls_another_tool_is_an_error(autojump_clock):
    async with gateway_to(in_turn("generic", says(BROKEN), says(call("get_time")), thinks=False)) as client:
        answer = await client.chat(stream=True)
    assert answer.error["code"] == "unreadable_call" and b"get_time" not in answer.body


@pytest.mark.parametrize(
    "text",
    [
        "Shall I go ahead?\n<tool_call>\n</tool_call>",
        "<tool_call>\n</tool_call>",
        "A call begins with <tool_call>",
        "<tool_call>",
        'Like so:\n<tool_call>{"name": "get_weather", "arguments": {"city": ...}}</tool_call>',
        '<tool_call>{"name": "get_weather", "arguments": {...}}</tool_call>',
        "Like so:\n<tool_call>\n...\n</tool_call>",
        "A call begins with:\n<tool_call>",
        '<tool_call>\n{"name": <function-name>, "arguments": <args>}\n</tool_call>',
    ],
)
async def test_what_only_looks_like_a_call_is_text(text, autojump_clock):
    server = in_turn("generic", says(text), says(PARIS), thinks=False)
    async with gateway_to(server) as client:
        _, content, calls, finish = (await client.chat()).summary()
    assert (calls, finish, len(server.chats)) == ([], "stop", 1) and content.startswith(text.partition("\n")[0])


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "first",
    [
        *(says(text) for text in (f"{TIME}\n{BROKEN}", f"{BROKEN}\n{TIME}", f"{TIME}\n{TWICE}\n{TIME}")),
        [chunk(tool_calls=[{"index": 7, "function": {"name": "get_time"}}]), UNREADABLE, chunk("tool_calls"), DONE],
    ],
)
async def test_half_a_turn_is_never_sent(first, stream, autojump_clock):
    server = in_turn("sglang", first, says(f"{TIME}\n{PARIS}"), first, first, first, thinks=False)
    async with gateway_to(server) as client, gateway_to(server, retries=0) as once:
        assert (await client.chat(stream=stream)).summary() == ("", "", [("get_time", {}), *IN_PARIS], "tool_calls")
        lost, as_it_is = await client.messages(stream=stream), await once.chat(stream=stream)
    assert lost.error and b"tool_use" not in lost.body
    assert as_it_is.summary()[2:] == ([], "stop") and b"withheld_call" in as_it_is.body
    assert "get_time" in server.chats[1]["ebnf"] and "get_weather" in server.chats[1]["ebnf"]


async def test_a_cut_turn_keeps_only_the_calls_before_its_first_failure(autojump_clock):
    async with gateway_to(Server("generic", says(f"{TIME}\n{TWICE}\n{PARIS}\n", "length"), thinks=False)) as client:
        assert await client.both() == ("", "", [("get_time", {})], "length")


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("Hm so</think>Hi", ("Hm.\n\nHm so", "Hi")),
        ("Hm.</think>Hi", ("Hm.", "Hi")),
        ("Hm.</think>", ("Hm.", "")),
    ],
)
async def test_reasoning_alone_is_asked_for_once_more(second, expected, autojump_clock):
    server = in_turn("vllm", says("Hm.</think>\n"), says(second))
    async with gateway_to(server, retries=3) as client:
        assert (await client.chat(stream=True)).summary() == (*expected, [], "stop")
    assert server.chats[0] == server.chats[1]


async def test_an_answer_may_take_the_place_of_a_call_only_if_the_client_can_see_it(autojump_clock):
    nameless = BROKEN.replace('"name"', '"na')
    server = in_turn("generic", *map(says, [nameless, "Which city?", f"Wait.\n{nameless}", "Done."]), thinks=False)
    async with gateway_to(server) as client:
        assert (await client.chat()).summary() == ("", "Which city?", [], "stop")
        assert (await client.chat()).status == 502


@pytest.mark.parametrize("kind", KINDS)
async def test_tools_can_be_called_under_a_response_format(kind, autojump_clock):
    def model(body):
        has_result = body["messages"][-1]["role"] == "tool"
        if "response_format" in body:
            return says('So</think>{"wet": true}')
        return says("No</think>It is wet." if has_result else f"Hm</think>I will look.\n{PARIS}")

    result = [{"role": "tool", "tool_call_id": "a", "content": "Rain"}]
    async with gateway_to(Server(kind, model)) as client:
        assert await client.both(response_format=AS_JSON) == ("Hm", "", IN_PARIS, "tool_calls")
        assert await client.both(response_format=AS_JSON, messages=result) == ("So", '{"wet": true}', [], "stop")


@pytest.mark.parametrize(("first", "tools"), [(BROKEN, ["get_weather"]), (f"{BROKEN}\n{TIME}", [])])
async def test_a_call_that_fails_under_a_response_format_is_asked_for_again(first, tools, autojump_clock):
    server = in_turn("ollama", says(first), says(PARIS), thinks=False)
    async with gateway_to(server) as client:
        assert (await client.chat(response_format=AS_JSON)).summary() == ("", "", IN_PARIS, "tool_calls")
    assert list(map(forced_to, server.chats)) == [[], tools]


async def test_a_call_that_the_server_swallowed_is_known_by_its_tokens(autojump_clock):
    nothing = [chunk("stop", content=""), usage() | {"usage": {"completion_tokens": 30}}, DONE]
    server = in_turn("ollama", nothing, says('{"name": "get_weather", "arguments": {"city": "Paris"}}'), thinks=False)
    async with gateway_to(server) as client:
        assert (await client.chat()).summary() == ("", "", IN_PARIS, "tool_calls")


async def test_a_first_attempt_that_was_swallowed_uses_up_no_retry(autojump_clock):
    nothing = [chunk("stop", content=""), usage() | {"usage": {"completion_tokens": 30}}, DONE]
    server = in_turn("ollama", nothing, says(BROKEN), says(PARIS), thinks=False)
    async with gateway_to(server) as client:
        assert (await client.chat()).summary() == ("", "", IN_PARIS, "tool_calls")
    async with gateway_to(Server("ollama", nothing, thinks=False)) as client:
        assert (await client.chat()).status == 502


@pytest.mark.parametrize("kind", KINDS)
async def test_text_that_was_sent_is_not_sent_again(kind, autojump_clock):
    server = in_turn(kind, says(f"One moment.\n{BROKEN}"), says(f"One moment.\n{PARIS}"), thinks=False)
    async with gateway_to(server) as client:
        assert (await client.chat(stream=True)).summary() == ("", "One moment.", IN_PARIS, "tool_calls")


@pytest.mark.parametrize("retries", [1, 3])
async def test_when_every_attempt_fails_the_error_is_one_that_clients_retry(retries, autojump_clock):
    server = Server("generic", says(BROKEN), thinks=False)
    async with gateway_to(server, retries=retries) as client:
        streamed, whole = await client.chat(stream=True), await client.chat()
    assert (whole.status, whole.error["code"], streamed.error["code"]) == (502, "unreadable_call", "unreadable_call")
    assert len(server.chats) == 2 * (1 + retries) and b'finish_reason":"' not in streamed.body


async def test_with_no_retries_the_turn_comes_as_it_is(autojump_clock):
    server = Server("generic", says(BROKEN), thinks=False)
    async with gateway_to(server, retries=0) as client:
        choice = (await client.chat()).json["choices"][0]
    assert (choice["finish_reason"], choice["unbraid_notes"], len(server.chats)) == ("stop", ["malformed_call"], 1)


@pytest.mark.parametrize(
    "script",
    [
        says(PARIS[:45], "length"),
        says('{"name": "get_weather", "arguments": {"city": ...}}'),
        says(f"```\n{PARIS}\n```\nLike so."),
        says(""),
    ],
)
async def test_any_other_turn_is_asked_for_once(script, autojump_clock):
    server = Server("generic", script, thinks=False)
    async with gateway_to(server) as client:
        assert ((await client.chat()).status, len(server.chats)) == (200, 1)


async def test_only_the_choice_that_was_lost_is_asked_for_again(autojump_clock):
    first = [chunk("stop", content="Sunny"), chunk("stop", index=1, content=BROKEN), DONE]
    server = in_turn("generic", first, says(PARIS), thinks=False)
    async with gateway_to(server) as client:
        answer = await client.chat(n=2, stream=True)
    assert (answer.summary(0), answer.summary(1)) == (("", "Sunny", [], "stop"), ("", "", IN_PARIS, "tool_calls"))
    assert [body.get("n") for body in server.chats] == [2, None]


@pytest.mark.parametrize(
    ("route", "body", "runs"),
    [
        ("messages", {"max_tokens": 9, "tools": [{"name": "f", "input_schema": {}}]}, b"content_block_stop"),
        ("responses", {"input": "Hi", "tools": [{"type": "function", "name": "f"}]}, b"output_item.done"),
    ],
)
async def test_a_stream_that_will_be_retried_for_a_broken_live_call_gives_no_call_after_it(route, body, runs):
    twice = '<tool_call>{"name": "f", "arguments": {"city": "Paris", "city": "Rome"}}</tool_call>'
    async with gateway_to(Server("generic", says(twice, pause=0), thinks=False), arguments="live") as client:
        asked = {"messages": [{"role": "user", "content": "Hi"}], "stream": True, **body}
        answer = await client.request(f"/v1/{route}", asked)
    assert b"broke off a tool call" in answer.body and runs not in answer.body


async def test_a_tool_whose_function_is_null_is_passed_on_as_a_hosted_one(autojump_clock):
    async with gateway_to(Server("generic", says("Hi"), thinks=False)) as client:
        assert await client.both(tools=[{"type": "web_search", "function": None}]) == ("", "Hi", [], "stop")
