"""Real servers with small models, behind a real `unbraid serve`. `run` installs them and runs these."""

import json
import re
import subprocess
import time
from pathlib import Path

import anthropic
import jsonschema
import openai
import pytest

from tests.pipeline.gateway.loopback import UNBRAID, unbraid_serve
from tests.rendering import tool
from tests.servers import programs
from tests.servers.replies import CLIENT, ask

pytestmark = pytest.mark.llama

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Oslo"]}, "days": {"type": "integer"}, "metric": {"type": "boolean"}},
    "required": ["city", "metric"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
DIRECT = {"chat_template_kwargs": {"enable_thinking": False}, "temperature": 0}


@pytest.fixture(scope="module")
def upstream():
    with programs.llama_server(
        "smol", "-np", "2", "--chat-template-file", Path(__file__).with_name("xml.jinja")
    ) as server:
        yield f"{server[0]}/v1"


@pytest.fixture
async def url(upstream):
    async with unbraid_serve(upstream) as (_, url):
        yield url


@pytest.fixture
async def chat(url):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        yield client.chat.completions


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "get_weather"}}])
async def test_a_forced_call_with_the_openai_sdk(chat, choice):
    request = {"model": "smol", "tools": [TOOL], "max_tokens": 200, "extra_body": DIRECT}
    forced = {**request, "messages": [QUESTION], "tool_choice": choice, "parallel_tool_calls": False}
    async with chat.stream(**forced) as events:
        streamed = (await events.get_final_completion()).choices[0]
    whole = (await chat.create(**forced)).choices[0]
    for reply in (streamed, whole):
        [call] = reply.message.tool_calls
        assert (reply.finish_reason, call.function.name) == ("tool_calls", "get_weather")
        jsonschema.validate(json.loads(call.function.arguments), SCHEMA)
    result = {"role": "tool", "tool_call_id": call.id, "content": "It is sunny."}
    second = await chat.create(**request | {"max_tokens": 12}, messages=[QUESTION, whole.message, result])
    assert second.choices[0].message.content


async def test_a_forced_call_with_the_anthropic_sdk(url):
    request = {
        "model": "smol",
        "max_tokens": 200,
        "messages": [QUESTION],
        "tools": [{"name": "get_weather", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "get_weather", "disable_parallel_tool_use": True},
        "thinking": {"type": "disabled"},
        "extra_body": {"temperature": 0},
    }
    async with anthropic.AsyncAnthropic(base_url=url, api_key="none", max_retries=0) as client:
        async with client.messages.stream(**request) as events:
            replies = [await events.get_final_message()]
        replies.append(await client.messages.create(**request))
    for reply in replies:
        [block] = reply.content
        assert (reply.stop_reason, block.name) == ("tool_use", "get_weather") and reply.usage.output_tokens > 0
        jsonschema.validate(block.input, SCHEMA)


async def test_a_forced_call_from_inside_the_think_block(chat):
    """This model does not know when to stop thinking, so the tokens of `</think>` are made likelier."""
    request = {"model": "smol", "messages": [QUESTION], "tools": [TOOL], "max_tokens": 300, "temperature": 0}
    nudge = {"logit_bias": [["</", 9], ["think", 9]]}
    reply = await chat.create(**request, tool_choice="required", parallel_tool_calls=False, extra_body=nudge)
    [call] = reply.choices[0].message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), SCHEMA)
    assert not reply.choices[0].message.content


async def test_an_open_think_block_is_reasoning(chat):
    reply = await chat.create(model="smol", messages=[QUESTION], max_tokens=5, temperature=0)
    assert reply.choices[0].message.reasoning and not reply.choices[0].message.content


async def test_choices_logprobs_and_stop_strings(chat):
    request = {"model": "smol", "messages": [QUESTION], "max_tokens": 6, "extra_body": DIRECT}
    plain, two = await chat.create(**request), await chat.create(**request, n=2)
    assert [choice.index for choice in two.choices] == [0, 1]
    assert (two.usage.prompt_tokens, two.usage.completion_tokens) == (plain.usage.prompt_tokens, 12)
    for tools in ([], [TOOL]):
        assert len((await chat.create(**request, tools=tools, logprobs=True)).choices[0].logprobs.content) == 6
    stopped = await chat.create(**request, stop=" ")
    assert stopped.choices[0].message.content == plain.choices[0].message.content.split()[0]
    assert stopped.usage.prompt_tokens == plain.usage.prompt_tokens


async def test_the_servers_error_is_kept(chat):
    with pytest.raises(openai.BadRequestError, match="context size"):
        await chat.create(model="smol", messages=[{"role": "user", "content": "word " * 5000}], stream=True)


@pytest.fixture(scope="module", params=["llama-server", "Ollama"])
def granite(request):
    start = programs.ollama() if request.param == "Ollama" else programs.llama_server("granite")
    with start as (url, _), programs.gateway(url, "--keep-alive", "0.5", "--stall-timeout", "2") as gateway:
        yield gateway


def test_one_call_at_most_leaves_no_junk(granite):
    tools = [tool("order", ["item", "count"], item="string", count="integer")]
    for task in ("Order 3 bolts and 5 springs.", "Order 2 nuts, 4 washers and 7 pins."):
        asked = [{"role": "user", "content": task}]
        reply = ask(granite, messages=asked, tools=tools, parallel_tool_calls=False, temperature=0, max_tokens=150)
        assert (reply.content, len(reply.calls), reply.finish) == ("", 1, "tool_calls")


def test_a_tool_loop_under_a_response_format(granite):
    schema = {"type": "object", "properties": {"sky": {"enum": ["sun", "rain"]}}, "required": ["sky"]}
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    asked = {"tools": [tool("get_weather", ["city"], city="string")], "response_format": shape, "temperature": 0}
    assert ask(granite, messages=[QUESTION], **asked).calls == [{"name": "get_weather", "arguments": {"city": "Paris"}}]
    made = {"id": "a", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Paris"}'}}
    past = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "a", "content": "Rain."}]
    jsonschema.validate(json.loads(ask(granite, messages=[QUESTION, *past], **asked).content), schema)


def test_keep_alives_flow_while_a_long_prompt_is_read_and_that_is_no_stall(granite):
    asked = {"model": "m", "messages": [{"role": "user", "content": "one two " * 400}], "max_tokens": 2, "stream": True}
    times, body = [time.monotonic()], b""
    with CLIENT.stream("POST", f"{granite}/v1/chat/completions", json=asked) as response:
        for part in response.iter_bytes():
            times, body = [*times, time.monotonic()], body + part
    assert body.endswith(b"[DONE]\n\n") and body.count(b"keep-alive") > (times[-1] - times[0]) / 1.5 > 2


def doctor(upstream):
    result = subprocess.run([*UNBRAID, "doctor", "--upstream", upstream], capture_output=True, text=True)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    return dict(re.findall(r"(\w+): +(.*)", result.stdout))


def test_the_doctor_on_llama_server():
    with programs.llama_server("granite") as (url, _):
        found = doctor(url)
    assert (found["server"], found["grammar"]) == ("llama.cpp; model m", "obeyed")
    assert found["call"] == "alone: a valid call; through the gateway: a valid call"
    assert found["warning"].startswith("no coding agent fits in a context of 4096")
    assert found["forced"].endswith("through the gateway: a valid call")


def test_the_doctor_on_ollama_which_cannot_force_a_call_alone():
    with programs.ollama() as (url, _):
        found = doctor(url)
    assert found["server"].startswith("ollama") and found["better"] == "the gateway"
    assert found["context"] == "4096 tokens" and "OLLAMA_CONTEXT_LENGTH" in found["warning"]
    assert found["forced"] == "alone: no call; through the gateway: a valid call"
