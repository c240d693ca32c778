"""A turn whose only call has failed is asked for again, and is never silently empty."""

import pytest

from tests.pipeline.gateway.scripted import DONE, KINDS, Server, call, chunk, gateway_to, says, usage

PARIS = call(city="Paris")
IN_PARIS = [("get_weather", {"city": "Paris"})]
BROKEN = '<tool_call>{"name": "get_weather", "arguments": {"city": "Pa"ris"}}</tool_call>'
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
        [chunk(reasoning="Hm"), chunk("tool_calls"), usage(), DONE],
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


async def test_a_call_that_the_server_swallowed_is_known_by_its_tokens(autojump_clock):
    nothing = [chunk("stop", content=""), usage() | {"usage": {"completion_tokens": 30}}, DONE]
    server = in_turn("ollama", nothing, says('{"name": "get_weather", "arguments": {"city": "Paris"}}'), thinks=False)
    async with gateway_to(server) as client:
        assert (await client.chat()).summary() == ("", "", IN_PARIS, "tool_calls")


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
        says(f"{PARIS}\n{BROKEN}"),
        says(PARIS[:45], "length"),
        says(f"{BROKEN}\n\nThat is how not to write it."),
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
