"""`unbraid doctor`, against scripted servers that are well and unwell. tests/servers has it try real ones."""

import json
from functools import partial

import pytest
import trio
from click.testing import CliRunner

from pipeline.cli import main
from pipeline.gateway.doctor import examine
from pipeline.gateway.settings import Settings
from tests.pipeline.gateway.loopback import serving
from tests.pipeline.gateway.scripted import DONE, Refusal, Server, call, chunk, usage

PARSED = [{"index": 0, "id": "1", "function": {"name": "get_weather", "arguments": '{"city": "Paris"}'}}]


def patient(kind, writes=None, parses=False, obeys=True, prints_tools=True, **how):
    """`writes` is the model's call. With `parses`, the server reads it unless it is asked for raw text."""

    def script(body):
        said, counts = {"content": "Hm</think>Hi"}, {"prompt_tokens": 50 if prints_tools and body.get("tools") else 10}
        if obeys and "quince" in json.dumps(body):
            said = {"content": "quince"}
        elif body.get("tools") and parses and body.get("tool_choice") != "none":
            said = {"tool_calls": PARSED}
        elif body.get("tools"):
            said = {"content": "Hm</think>" + (writes or call(city="Paris"))}
        if body.get("stream"):
            return [chunk(**said), chunk("stop"), usage(usage=counts), DONE]
        return {"choices": [{"message": said, "finish_reason": "stop"}], "usage": counts}

    return Server(kind, script, **how)


async def examined(server, model=None, **settings):
    findings = []
    await examine(Settings(upstream="http://127.0.0.1:1", **settings), [], model, findings.append, server.transport)
    return {each.topic: each.found for each in findings}, {each.topic: each.change for each in findings if each.change}


async def command(server, *flags, **env):
    async with serving(server) as url:
        return await trio.to_thread.run_sync(
            partial(CliRunner().invoke, main, ["doctor", "--upstream", url, *flags], env=env)
        )


@pytest.mark.parametrize("kind", ["vllm", "sglang", "llama.cpp"])
async def test_a_server_with_no_parser_is_better_through_the_gateway(kind):
    found, changes = await examined(patient(kind))
    alone = "refused with 400 (tool_choice requires --tool-call-parser)" if kind == "vllm" else "no call"
    assert not changes
    assert found == {
        "server": f"{kind}; model m",
        "tools": "reach the prompt (one tool adds 40 tokens)",
        "start": "inside reasoning (thinking on: inside reasoning; off: in the answer), by the rendered prompt",
        "grammar": "obeyed",
        "forcing": "by a grammar for qwen3-xml calls",
        "call": f"alone: {alone}; through the gateway: a valid call",
        "forced": f"alone: {alone}; through the gateway: a valid call",
        "better": "the gateway",
    }


@pytest.mark.parametrize(
    ("server", "settings", "topic", "finding", "change"),
    [
        (patient("llama.cpp", prints_tools=False), {}, "tools", "do not reach", "chat template"),
        (patient("llama.cpp", obeys=False), {}, "grammar", "ignored", "structured output"),
        (patient("llama.cpp", form=""), {}, "forcing", "left to the server", None),
        (patient("vllm", splits=True), {}, "start", "splits off reasoning", None),
        (patient("vllm"), {"profile": "generic"}, "tools", "refused with 400", "--profile"),
        (patient("sglang"), {"profile": "llama.cpp"}, "server", "as given", "it is sglang"),
        (patient("generic"), {}, "start", "inside reasoning, by a short reply", None),
        (patient("generic"), {"start": "reasoning"}, "start", "inside reasoning, as given", None),
        (patient("ollama"), {}, "forcing", "by a JSON schema", None),
        (patient("llama.cpp", parses=True), {}, "better", "equally well", None),
        (patient("llama.cpp", "A form of its own", parses=True), {}, "better", "the server alone", "--dialect"),
        (patient("llama.cpp", "No call"), {}, "better", "neither", "forced calls fail"),
        (patient("llama.cpp", call(days=2)), {}, "call", "gateway: a call that does not fit the tool", None),
    ],
)
async def test_what_is_found_and_what_to_change(server, settings, topic, finding, change):
    found, changes = await examined(server, **settings)
    assert finding in found[topic]
    assert change in changes[topic] if change else topic not in changes


@pytest.mark.parametrize("listing", [Refusal(500, b"Internal Server Error"), Refusal(200, b"<html>"), {"data": 5}])
@pytest.mark.parametrize("model", [None, "m"])
async def test_a_broken_list_of_models_is_survived(listing, model):
    class Unlisted(Server):
        def answer(self, path, headers, body):
            return listing if path == "/v1/models" else super().answer(path, headers, body)

    found, _ = await examined(Unlisted("generic", patient("generic").script), model)
    assert f"model {model or 'not named'}" in found["server"]
    assert found["better"] == "the gateway"


async def test_the_command_exits_1_only_if_there_is_something_to_change():
    server = patient("vllm")
    well, unwell = await command(server, UNBRAID_API_KEY="key"), await command(patient("vllm", obeys=False))
    assert (well.exit_code, well.output.splitlines()[-1]) == (0, "change:  nothing")
    assert (unwell.exit_code, "grammar: ignored" in unwell.output) == (1, True)
    assert {headers["authorization"] for _, headers, _ in server.requests} == {"Bearer key"}


@pytest.mark.parametrize(("tokens", "warning"), [(4096, "no coding agent fits"), (32768, "Claude Code"), (65536, None)])
async def test_a_small_context_is_a_warning(tokens, warning):
    class Sized(Server):
        def answer(self, path, headers, body):
            listed = {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": tokens}]}
            return listed if path == "/v1/models" else super().answer(path, headers, body)

    output = (await command(Sized("vllm", patient("vllm").script))).output
    assert f"context: {tokens} tokens" in output
    assert f"warning: {warning}" in output and "--max-model-len" in output if warning else "warning" not in output


async def test_a_refusal_is_shown_as_text_with_its_remedy():
    result = await command(Server("vllm", Refusal(401, {"error": "no\x1b[2J\nkey"})))
    assert result.exit_code == 1
    assert result.output.endswith("no\\u001b[2J\\nkey; set UNBRAID_API_KEY\n")
