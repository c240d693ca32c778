"""`unbraid doctor`, against scripted servers that are well and unwell."""

from functools import partial

import pytest
import trio
from click.testing import CliRunner

from pipeline.cli import main
from pipeline.gateway.doctor import Doctor
from pipeline.gateway.settings import Settings
from tests.pipeline.gateway.loopback import serving
from tests.pipeline.gateway.scripted import DONE, Refusal, Server, chunk, usage


def patient(kind, text="Hm</think>Hi", finish="stop", field="content", obeys=True, prints_tools=True, **how):
    def script(body):
        bound = obeys and {"grammar", "ebnf", "structured_outputs"} & set(body)
        tokens = 50 if prints_tools and body.get("tools") else 10
        said = chunk(content="quince") if bound else chunk(**{field: text})
        return [said, chunk(finish), usage(usage={"prompt_tokens": tokens}), DONE]

    return Server(kind, script, **how)


async def examine(server, **settings):
    findings = []
    await Doctor(Settings(upstream="http://127.0.0.1:1", **settings), [], server.transport).examine(
        None, findings.append
    )
    return {each.topic: each.found for each in findings}, {each.topic: each.change for each in findings if each.change}


async def command(server, *flags, **env):
    async with serving(server) as url:
        return await trio.to_thread.run_sync(
            partial(CliRunner().invoke, main, ["doctor", "--upstream", url, *flags], env=env)
        )


@pytest.mark.parametrize("kind", ["vllm", "sglang", "llama.cpp"])
async def test_a_server_that_is_well(kind):
    found, changes = await examine(patient(kind))
    assert not changes
    assert found == {
        "server": f"{kind}; model m",
        "tools": "reach the prompt (one tool adds 40 tokens)",
        "start": "inside reasoning (thinking on: inside reasoning; off: in the answer), by the rendered prompt",
        "grammar": "obeyed",
        "forcing": "by a grammar for qwen3-xml calls",
    }


@pytest.mark.parametrize(
    ("server", "settings", "topic", "finding", "change"),
    [
        (patient("llama.cpp", prints_tools=False), {}, "tools", "do not reach", "chat template"),
        (patient("llama.cpp", obeys=False), {}, "grammar", "ignored", "structured output"),
        (patient("llama.cpp", form="[TOOL_CALLS]"), {}, "forcing", "left to the server", None),
        (patient("vllm", field="reasoning"), {}, "start", "splits off reasoning", None),
        (patient("vllm"), {"profile": "generic"}, "tools", "refused with 400", "--profile"),
        (patient("sglang"), {"profile": "llama.cpp"}, "server", "as given", "it is sglang"),
        (patient("generic"), {}, "start", "--start reasoning", None),
        (patient("generic", "Hi"), {}, "start", "--start content", None),
        (patient("generic", "Let me", "length"), {}, "start", "unknown", "--start"),
    ],
)
async def test_what_is_found_and_what_to_change(server, settings, topic, finding, change):
    found, changes = await examine(server, **settings)
    assert finding in found[topic]
    assert change in changes[topic] if change else topic not in changes


async def test_the_command_exits_1_only_if_there_is_something_to_change():
    server = patient("vllm")
    well, unwell = await command(server, UNBRAID_API_KEY="key"), await command(patient("vllm", obeys=False))
    assert (well.exit_code, well.output.splitlines()[-1]) == (0, "change:  nothing")
    assert (unwell.exit_code, "grammar: ignored" in unwell.output) == (1, True)
    assert {headers["authorization"] for _, headers, _ in server.requests} == {"Bearer key"}


async def test_a_refusal_is_shown_as_text_with_its_remedy():
    result = await command(Server("vllm", Refusal(401, {"error": "no\x1b[2J\nkey"})))
    assert result.exit_code == 1
    assert result.output.endswith("no\\u001b[2J\\nkey; set UNBRAID_API_KEY\n")
