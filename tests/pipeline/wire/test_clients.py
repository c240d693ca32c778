"""The vendors' SDKs and canitoolcall's probe, over loopback, through the gateway to a scripted upstream."""

import json
from functools import partial

import anthropic
import openai
import pytest
import trio
from canitoolcall.probe import BUILTIN_SCENARIOS, probe

from pipeline import wire
from tests.pipeline.gateway.loopback import gateway_before
from tests.pipeline.gateway.scripted import SCHEMA, WEATHER, Refusal, Server, call, chunk, gateway_to, pieces, says

QUESTION = {"role": "user", "content": "Weather in Paris and Oslo?"}
DRAFT = f"Perhaps {call(city='Rome')} will do."
ARGUMENTS = [{"city": "Paris", "days": 2}, {"city": "Oslo"}]
each_way = pytest.mark.parametrize(
    ("kind", "stream", "arguments"),
    [("vllm", False, "whole"), ("sglang", True, "whole"), ("llama.cpp", True, "live"), ("generic", True, "whole")],
)


def model(body):
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    if results:
        return says(f"Done.\n</think>\n\nIt is {' and '.join(results)}.", pause=0)
    return says(f"{DRAFT}\n</think>\n\nLooking.\n\n" + "\n".join(call(**each) for each in ARGUMENTS), pause=0)


def check_history(server):
    _, said, *results = server.chats[1]["messages"]
    assert (said["reasoning_content"], said["content"]) == (DRAFT, "Looking.")
    assert [json.loads(each["function"]["arguments"]) for each in said["tool_calls"]] == ARGUMENTS
    assert [each["id"] for each in said["tool_calls"]] == [each["tool_call_id"] for each in results]
    assert {headers["authorization"] for _, headers, _ in server.requests} == {"Bearer key"}


@each_way
async def test_a_tool_loop_with_the_openai_sdk(kind, stream, arguments):
    async def ask(*messages):
        request = {"model": "m", "messages": messages, "tools": [WEATHER]}
        if not stream:
            return await client.chat.completions.create(**request)
        async with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
            return await events.get_final_completion()

    server = Server(kind, model)
    async with (
        gateway_before(server, arguments=arguments) as url,
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0) as client,
    ):
        first = (await ask(QUESTION)).choices[0]
        results = [
            {
                "role": "tool",
                "tool_call_id": each.id,
                "content": f"wet in {json.loads(each.function.arguments)['city']}",
            }
            for each in first.message.tool_calls
        ]
        second = await ask(QUESTION, first.message, *results)
        assert [each.id async for each in client.models.list()] == ["m"]
    assert (first.finish_reason, second.choices[0].finish_reason) == ("tool_calls", "stop")
    assert second.choices[0].message.content == "It is wet in Paris and wet in Oslo."
    assert (second.choices[0].message.reasoning, second.usage.total_tokens) == ("Done.", 18)
    check_history(server)


@each_way
async def test_a_tool_loop_with_the_anthropic_sdk(kind, stream, arguments):
    async def ask(*messages):
        tools = [{"name": "get_weather", "input_schema": SCHEMA}]
        request = {"model": "m", "max_tokens": 99, "messages": messages, "tools": tools}
        if not stream:
            return await client.messages.create(**request)
        async with client.messages.stream(**request) as events:
            return await events.get_final_message()

    server = Server(kind, model)
    async with (
        gateway_before(server, arguments=arguments) as url,
        anthropic.AsyncAnthropic(base_url=url, api_key="key", max_retries=0) as client,
    ):
        first = await ask(QUESTION)
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": f"wet in {block.input['city']}"}
            for block in first.content[2:]
        ]
        said = {"role": "assistant", "content": first.content}
        second = await ask(QUESTION, said, {"role": "user", "content": results})
    assert (first.stop_reason, second.stop_reason) == ("tool_use", "end_turn")
    assert (second.content[0].thinking, second.content[1].text) == ("Done.", "It is wet in Paris and wet in Oslo.")
    assert (second.usage.input_tokens, second.usage.output_tokens) == (11, 7)
    check_history(server)


@each_way
async def test_a_tool_loop_with_the_openai_sdks_responses(kind, stream, arguments):
    async def ask(*items):
        request = {"model": "m", "input": items, "tools": [{"type": "function", **WEATHER["function"]}]}
        if not stream:
            return await client.responses.create(**request)
        async with client.responses.stream(**request) as events:
            return await events.get_final_response()

    server = Server(kind, model)
    async with (
        gateway_before(server, arguments=arguments) as url,
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0) as client,
    ):
        first = await ask(QUESTION)
        results = [
            {
                "type": "function_call_output",
                "call_id": item.call_id,
                "output": f"wet in {json.loads(item.arguments)['city']}",
            }
            for item in first.output[2:]
        ]
        second = await ask(QUESTION, *first.output, *results)
        with pytest.raises(openai.BadRequestError, match="stores nothing") as refusal:
            await client.responses.create(model="m", input="More?", previous_response_id=second.id)
    assert (first.status, second.status, refusal.value.param) == ("completed", "completed", "previous_response_id")
    assert (second.output[0].content[0].text, second.output_text) == ("Done.", "It is wet in Paris and wet in Oslo.")
    assert (second.usage.input_tokens, second.usage.output_tokens) == (11, 7)
    check_history(server)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", wire.PROTOCOLS, ids=lambda protocol: protocol.route)
async def test_hidden_reasoning_leaks_in_no_protocol(protocol, stream, autojump_clock):
    def token(text, id):
        return chunk(content=text, choice={"token_ids": [id], "logprobs": {"content": [{"token": text}]}})

    script = [token("secret", 987654321), 1, token("</think>", 1), 1, token("Hello", 2), chunk("stop")]
    body = {"model": "m", "max_tokens": 9, "stream": stream, "include_reasoning": False}
    body["input" if "responses" in protocol.route else "messages"] = [QUESTION]
    async with gateway_to(Server("vllm", script)) as client:
        sent = (await client.request(protocol.route, body)).body
    assert b"Hello" in sent and b"secret" not in sent and b"987654321" not in sent


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([*pieces(call(city="Oslo"), pause=0), ConnectionError()], "connection to the upstream broke"),
        (pieces(call(city="Oslo"), pause=0), "no finish reason"),
        (Refusal(429, {"error": {"message": "slow down"}}), "slow down"),
    ],
)
async def test_the_sdks_raise_when_the_upstream_fails(script, message):
    request = {"model": "m", "messages": [QUESTION], "max_tokens": 9, "stream": True}
    async with (
        gateway_before(Server("vllm", script)) as url,
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0) as chat,
        anthropic.AsyncAnthropic(base_url=url, api_key="key", max_retries=0) as messages,
    ):
        for create, sdk in (
            (partial(chat.chat.completions.create, **request), openai),
            (partial(chat.responses.create, model="m", input="Hi", stream=True), openai),
            (partial(messages.messages.create, **request), anthropic),
        ):
            with pytest.raises(sdk.APIError, match=message):
                async with await create() as events:
                    [event async for event in events]


ANSWERS = {
    "single-call": call(city="Paris"),
    "parallel-calls": call(city="Paris") + "\n" + call(city="Tokyo", unit="c"),
    "no-call": "42",
    "nested-args": call("create_event", title="T", attendees=[{"name": "A", "email": "a"}], location={"city": "B"}),
    "unicode-args": call("save_note", title="Grüße", body="東京 🚀"),
    "empty-args": call("get_server_time"),
    "forced-tool-choice": call(city="Lisbon"),
    "tool-result-followup": "Clear, and 18 degrees.",
    "reasoning-then-call": call("record_answer", answer="9.9"),
}


async def test_the_probe_of_canitoolcall():
    answers = {scenario.messages[-1]["content"]: ANSWERS[scenario.id] for scenario in BUILTIN_SCENARIOS}
    server = Server("vllm", lambda body: says(f"Hm.\n</think>\n\n{answers[body['messages'][-1]['content']]}", pause=0))
    async with gateway_before(server) as url:
        report = await trio.to_thread.run_sync(probe, f"{url}/v1", "m")
    assert [(each.status, each.warnings) for each in report.outcomes] == [("pass", ())] * 27, report.render_text()
